"""The decision page's review form and timeline, corrections, and search by id."""


def get_stored_decision(deployment, page):
    return deployment.server.get_client().get(page.path.removeprefix("/console")).raise_for_status().json()


def test_timeline_lists_decisions_reviews_notes_and_outcome_in_order(
    console_deployment, application_by_decision, open_console
):
    server, keys = console_deployment.server, console_deployment.keys
    officer, application = open_console(server, keys["officer"]), application_by_decision["approve"]
    first = server.score(application, application_id="T-1").json()
    officer.submit_form(
        f"/console/decisions/{first['decision_id']}/review",
        seen="approve",
        decision="reject",
        reason="Income not verified",
        note="suspect forged payslips",
    )
    path = f"/console/decisions/{server.score(application, application_id='T-1').json()['decision_id']}"
    assert "An officer rejected this application on" in officer.open_page(path).text
    review = {"seen": "refer", "decision": "approve", "reason": "Payslips seen", "term_name": "amount"}
    assert "Is required to change a term" in officer.submit_form(f"{path}/review", **review).text
    for ambiguous_text in ("2.500", "2,500"):
        assert (
            "Is ambiguous" in officer.submit_form(f"{path}/review", **review, term_value=ambiguous_text).text
        )
    page = officer.submit_form(f"{path}/review", **review, term_value="2500,00")
    assert get_stored_decision(console_deployment, page)["final_terms"] == {"amount": 2500}
    server.get_client().post(
        "/outcomes", json={"outcomes": [{"application_id": "T-1", "bad": True}]}
    ).raise_for_status()

    timeline = officer.open_page(path).text.partition("oldest first")[2]
    phrases = ("Replaced", "Income not verified", "suspect forged", "Referred", "amount 2500", "Outcome")
    offsets = list(map(timeline.index, phrases))
    assert offsets == sorted(offsets)
    scorer_text = open_console(server, keys["scorer"]).open_page(path).text
    assert "Payslips seen" in scorer_text
    assert "forged" not in scorer_text


def test_unedited_correction_keeps_values_and_types(
    console_deployment, application_by_decision, open_console
):
    server = console_deployment.server
    application = application_by_decision["approve"] | {"disposable_income": 1.234, "region": "Unlisted"}
    sent = {name.upper(): value for name, value in application.items()}
    first = server.score(sent, application_id="T-2").json()
    officer = open_console(server, console_deployment.keys["officer"])
    form = officer.open_page(f"/console/apply?corrects={first['decision_id']}")
    assert form.get_input_value("field:disposable_income") == "1.234"
    assert {"value": "Unlisted", "selected": None} in form.find_all("option")

    page = officer.submit_application(application, corrects=first["decision_id"])
    stored = get_stored_decision(console_deployment, page)
    assert (stored["application_id"], stored["score"]) == ("T-2", first["score"])
    assert stored["application"]["disposable_income"] == 1.234


def test_correction_keeps_own_claim_and_is_refused_over_another(
    console_deployment, application_by_decision, open_console
):
    server, application = console_deployment.server, application_by_decision["refer"]
    officer, admin = (open_console(server, console_deployment.keys[role]) for role in ("officer", "admin"))
    decision_id = server.score(application, application_id="T-3").json()["decision_id"]
    officer.submit_form(f"/console/decisions/{decision_id}/claim")
    for page in (
        admin.open_page(f"/console/apply?corrects={decision_id}"),
        admin.submit_application(application, corrects=decision_id),
    ):
        assert "has taken this referral" in page.text
    stored = get_stored_decision(
        console_deployment, officer.submit_application(application, corrects=decision_id)
    )
    assert stored["decision_id"] != decision_id
    assert stored["claim"]["officer"] == "officer"
    server.get_client("officer").post(
        f"/decisions/{stored['decision_id']}/review", json={"decision": "approve", "reason": "Checked"}
    ).raise_for_status()


def test_id_search_ignores_selected_product_and_case(sqlite_deployment, applicants, open_console):
    server = sqlite_deployment.start_server("--no-worker")
    decision_id = server.score(applicants[0], application_id="APP-1001").json()["decision_id"]
    sqlite_deployment.execute_sql("UPDATE decisions SET product = 'other'")
    analyst = open_console(server, sqlite_deployment.keys["analyst"])
    for query in ("id=app-1001", f"id={decision_id}", "application_id=app-1001"):
        assert (
            f"/console/decisions/{decision_id}"
            in analyst.open_page(f"/console/decisions?product=consumer&{query}").links
        )
