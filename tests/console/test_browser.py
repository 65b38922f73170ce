"""The officer and analyst workflows, in a real browser."""

import re

from playwright.sync_api import expect


def click_and_navigate(tab, name, role="button"):
    with tab.expect_navigation():
        tab.get_by_role(role, name=name, exact=True).first.click()


def follow_link(tab, name):
    click_and_navigate(tab, name, "link")


def fill_application(tab, application):
    for name, value in application.items():
        control, text = tab.locator(f'[name="field:{name}"]'), "" if value is None else str(value)
        if control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(text)
        else:
            control.fill(text)


def locate_metric(tab, name):
    return tab.locator(f'.figures dt:text-is("{name}") + dd').first


def test_correction_replaces_taken_referral(console_deployment, application_by_decision, open_tab):
    server, mistyped = console_deployment.server, application_by_decision["refer"]
    first = server.score(
        mistyped, application_id="K-1", borrower_id="K-borrower", metadata={"branch": "north"}
    ).json()
    tab = open_tab(server, console_deployment.keys["officer"])
    follow_link(tab, "Referrals")
    follow_link(tab, "K-1")
    click_and_navigate(tab, "Take this referral")
    follow_link(tab, "Referrals")
    expect(tab.get_by_role("row", name="K-1")).to_contain_text("Taken by officer")
    follow_link(tab, "K-1")

    follow_link(tab, "Correct and decide again")
    expect(tab.get_by_label("Loan amount")).to_have_value(str(mistyped["loan_amount"]))
    fill_application(tab, application_by_decision["approve"])
    click_and_navigate(tab, "Decide again")
    tab.reload()
    expect(locate_metric(tab, "Decision")).to_have_text("Approved")
    expect(tab.locator("#timeline .review")).to_have_text(
        [re.compile("Referred.*Replaced", re.S), re.compile("Approved")]
    )
    current = server.get_client("scorer").get("/applications/K-1").json()["current"]
    assert (current["borrower_id"], current["metadata"]) == ("K-borrower", {"branch": "north"})

    tab.goto(f"{server.url}/console/decisions/{first['decision_id']}")
    expect(tab.get_by_role("main")).to_contain_text("This decision was replaced")
    expect(tab.get_by_role("main").get_by_role("button")).to_have_count(0)
    follow_link(tab, "Referrals")
    expect(tab.get_by_role("link", name="K-1")).to_have_count(0)


def test_officer_workflow_from_application_to_notice(console_deployment, application_by_decision, open_tab):
    tab = open_tab(console_deployment.server, console_deployment.keys["officer"])
    application = application_by_decision["refer"]
    expect(tab.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["New application", "Referrals", "Decisions"]
    )
    tab.get_by_label("Application id").fill("J-1")
    tab.get_by_label("Borrower id").fill("J-borrower")
    fill_application(tab, application | {"loan_amount": "a lot"})
    click_and_navigate(tab, "Decide")

    amount = tab.get_by_label("Loan amount")
    expect(amount).to_be_focused()
    expect(amount).to_have_value("a lot")
    expect(amount).to_have_accessible_description("Must be a number")
    expect(tab.get_by_label("Region")).to_have_value(application["region"])
    amount.fill(str(application["loan_amount"]))
    tab.get_by_role("button", name="Decide").dblclick()
    expect(locate_metric(tab, "Decision")).to_have_text("Referred")
    (stored_decision,) = (
        console_deployment.server.get_client().get("/decisions?application_id=J-1").json()["decisions"]
    )
    expect(locate_metric(tab, "Score")).to_have_text(
        str(console_deployment.server.score(application, test=True).json()["score"])
    )
    expect(tab.locator(".reasons b")).to_have_text(
        [f"−{reason['points']}" for reason in stored_decision["reasons"]]
    )

    follow_link(tab, "Referrals")
    follow_link(tab, "J-1")
    tab.get_by_label("Reason for the applicant").fill("The income could not be confirmed.")
    click_and_navigate(tab, "Reject")
    expect(locate_metric(tab, "Decision")).to_have_text("Rejected")
    follow_link(tab, "Notice to the applicant")
    tab.emulate_media(media="print")
    printed_text = tab.locator("body").inner_text()
    assert printed_text.startswith("Your application for credit\nReference: J-1")
    assert "1. The income could not be confirmed." in printed_text
    assert "Sign out" not in printed_text
    tab.emulate_media(media="screen")
    follow_link(tab, "Referrals")
    expect(tab.get_by_role("link", name="J-1")).to_have_count(0)

    console_deployment.server.score(
        application_by_decision["approve"], application_id="J-2", borrower_id="J-borrower"
    )
    follow_link(tab, "Decisions")
    tab.get_by_label("Any id").fill("j-2")
    click_and_navigate(tab, "Search")
    follow_link(tab, "J-2")
    expect(tab.get_by_role("row", name="J-1")).to_contain_text("Rejected")
    click_and_navigate(tab, "Sign out")
    tab.goto(f"{console_deployment.server.url}/console/decisions")
    expect(tab.get_by_role("heading")).to_have_text("Sign in")


def test_analyst_workflow_from_upload_to_rollback(create_deployment, public_data_directory, open_tab):
    loans_path = public_data_directory / "as-saved" / "bankloan_fr.csv"
    with create_deployment(trained=False) as deployment:
        server = deployment.start_server()
        tab = open_tab(server, deployment.keys["admin"])

        def upload_file():
            tab.get_by_label("Product", exact=True).fill("pret")
            tab.get_by_label("File").set_input_files(loans_path)
            click_and_navigate(tab, "Upload and check")

        def train_family(family):
            for checkbox in tab.locator("[name=families]").all():
                checkbox.set_checked(checkbox.get_attribute("value") == family)
            click_and_navigate(tab, "Train")
            expect(tab.get_by_role("progressbar")).to_be_visible()
            expect(tab.get_by_text("Training is done")).to_be_visible(timeout=200_000)

        def get_live_product():
            return server.get_client().get("/products").json()["products"][0]

        follow_link(tab, "Train the first model")
        upload_file()
        tab.get_by_label("Outcome column").select_option("defaut")
        click_and_navigate(tab, "Show its values")
        tab.get_by_label("1 is bad").check()
        click_and_navigate(tab, "Check the fields")
        expect(locate_metric(tab, "Bad loans")).to_have_text("183")
        expect(tab.get_by_label("Type of debit_carte_credit").locator(":checked")).to_have_text("Number")
        expect(tab.get_by_label("Role of age").locator(":checked")).to_have_text("Protected")
        tab.get_by_label("Role of ancien_adr").select_option("ignored")
        tab.get_by_label("Label of revenu").fill("Revenu annuel")
        train_family("logit")
        follow_link(tab, "Model report")
        expect(tab.get_by_text("Revenu annuel").first).to_be_visible()
        tab.go_back()

        follow_link(tab, "New application")
        expect(tab.locator('[name="field:ancien_adr"]')).to_have_count(0)
        follow_link(tab, "Fill in a typical applicant")
        tab.get_by_label("A test").uncheck()
        tab.get_by_label("Application id").fill("P-1")
        tab.locator('[name="field:autre_dette"]').fill("2,17")
        click_and_navigate(tab, "Decide")
        follow_link(tab, "Replay")
        expect(tab.get_by_role("status")).to_contain_text("The replay matches")

        follow_link(tab, "Policy")
        tab.locator(".chart").first.click(position={"x": 380, "y": 100})
        selected_cutoff = int(tab.get_by_label("Lowest score that passes").input_value())
        table = server.get_client().get("/admin/products/pret/cutoffs").json()
        (row,) = (row for row in table["cutoffs"] if row["cutoff"] == selected_cutoff != table["cutoff"])
        expect(locate_metric(tab, "Approval rate")).to_have_text(f"{row['approval_rate']:.1%}")
        click_and_navigate(tab, "Back-test")
        expect(locate_metric(tab, "Applications")).to_have_text("1")
        click_and_navigate(tab, "Save as the live policy")
        assert (get_live_product()["cutoff"], get_live_product()["policy_version"]) == (selected_cutoff, 2)

        follow_link(tab, "Outcomes")
        outcomes = {"name": "o.csv", "mimeType": "text/csv", "buffer": b"application_id;bad\nP-1;1\nP-9;0\n"}
        tab.get_by_label("File").set_input_files(outcomes)
        click_and_navigate(tab, "Record the outcomes")
        expect(locate_metric(tab, "Recorded")).to_have_text("1")
        expect(tab.get_by_text("no decision has these ids: P-9")).to_be_visible()
        follow_link(tab, "Monitoring")
        expect(locate_metric(tab, "Mature loans")).to_have_text("1")
        follow_link(tab, "Overview")
        expect(locate_metric(tab, "Decisions")).to_have_text("1")

        follow_link(tab, "Training")
        upload_file()  # the form is prefilled from the previous run
        expect(tab.get_by_label("Role of ancien_adr").locator(":checked")).to_have_text("Ignored")
        train_family("boost")
        follow_link(tab, "Review the candidate")
        expect(locate_metric(tab, "Gates")).to_have_text("Passed")
        click_and_navigate(tab, "Promote")
        assert get_live_product()["model"] == {"version": 2, "family": "boost"}
        follow_link(tab, "Version 1")
        click_and_navigate(tab, "Roll back to this version")
        assert get_live_product()["model"] == {"version": 1, "family": "logit"}

        follow_link(tab, "Keys")
        tab.get_by_label("Name").fill("branch 12")
        click_and_navigate(tab, "Create a key")
        new_key_headers = {"Authorization": f"Bearer {tab.locator('.secret').inner_text()}"}
        assert server.get_client(None).get("/products", headers=new_key_headers).status_code == 200
        with tab.expect_navigation():
            tab.get_by_role("row", name="branch 12").get_by_role("button", name="Revoke").click()
        assert server.get_client(None).get("/products", headers=new_key_headers).status_code == 401
        follow_link(tab, "Audit trail")
        expect(tab.locator("tbody")).to_contain_text(
            re.compile("key.revoke.*model.rollback.*model.promote.*policy.set", re.DOTALL)
        )
