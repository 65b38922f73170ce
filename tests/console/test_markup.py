"""Markup in a column's name, a level, an id or a note is escaped wherever it is rendered."""

import random

from app.schema.spreadsheet import format_csv_rows


def append_html_payload(word):
    return f"{word}\"' onfocus=x><x-evil></select></textarea></title>&lt;"


COLUMN, NUMBER, LEVEL, ID, NOTE, BAD = map(
    append_html_payload, ("column", "number", "level", "id", "note", "bad")
)


def generate_loans_csv():
    rng = random.Random(0)
    rows = [[COLUMN, NUMBER, append_html_payload("gender"), append_html_payload("outcome")]]
    for _ in range(600):
        level, number = rng.choice([LEVEL, "plain"]), rng.randrange(40)
        is_bad = rng.random() < 0.02 + 0.5 * (level == LEVEL) + number / 400
        rows.append(
            [
                level,
                number,
                rng.choice(["male", "female", append_html_payload("other")]),
                BAD if is_bad else "good",
            ]
        )
    return format_csv_rows(rows).encode()


def test_user_markup_is_escaped_everywhere(create_deployment, open_console, open_tab):
    with create_deployment(trained=False) as deployment:
        server = deployment.start_server()
        admin = open_console(server, deployment.keys["admin"])
        upload = admin.submit_form(
            "/console/training/uploads",
            {"file": (append_html_payload("file"), generate_loans_csv())},
            product="p",
        )
        form = {
            "target": append_html_payload("outcome"),
            "values_of": append_html_payload("outcome"),
            "bad": BAD,
            "families": ["logit", "lda"],
        }
        preview_page = admin.submit_form(upload.response.url, **form, **{f"label:{NUMBER}": NOTE})
        job = admin.submit_form(
            upload.response.url,
            **form,
            action="train",
            protected_checked="true",
            **{f"reason:{COLUMN}": COLUMN},
        )
        assert server.wait_for_job(job.path.rpartition("/")[2])["status"] == "succeeded"

        application = {COLUMN: LEVEL, NUMBER: 39}
        requests = [
            {"application": application, "application_id": f"{ID}{index}", "borrower_id": ID}
            for index in range(60)
        ]
        server.score_batch(requests)
        decision_path = admin.submit_application(
            application | {COLUMN: NOTE}, "p", application_id=ID, borrower_id=ID
        ).path
        for previous_decision, new_decision in (("reject", "approve"), ("approve", "reject")):
            admin.submit_form(
                f"{decision_path}/review", seen=previous_decision, decision=new_decision, reason=NOTE
            )
        outcomes = format_csv_rows([["application_id", "bad", NOTE], [ID, 1, ""], [NOTE, 0, ""]]).encode()
        pages = {
            "upload": (preview_page, COLUMN, LEVEL, BAD),
            "form": (admin.submit_application({COLUMN: NOTE, NUMBER: NOTE}, "p", application_id=ID), LEVEL),
            "unknown field": (admin.submit_application({NOTE: 1}, "p"), NOTE[1:]),
            "decision": (admin.open_page(decision_path), ID, NOTE, COLUMN),
            "notice": (admin.open_page(f"{decision_path}/notice"), ID, COLUMN),
            "outcomes": (admin.submit_form("/console/outcomes?product=p", {"file": ("o", outcomes)}), NOTE),
            "monitoring": (admin.open_page("/console/monitoring"), LEVEL),
            "policy": (
                admin.submit_policy(f"# {NOTE}\ncutoff.score = 0"),
                NOTE,
                ID,
            ),
            "report": (admin.open_page("/console/models/1/report"), LEVEL),
        }
        for name, (page, *expected_texts) in pages.items():
            assert [text for text in expected_texts if text not in page.text] == [], name
        for page in (*(page for page, *_ in pages.values()), *admin.crawl_pages()):
            assert page.response.status_code == 200, page.path
            if "html" in page.response.headers["content-type"]:
                assert [
                    tag for tag, attributes in page.elements if tag == "x-evil" or "onfocus" in attributes
                ] == []

        # The same names must round-trip through a browser form.
        tab = open_tab(server, deployment.keys["admin"])
        tab.goto(f"{server.url}/console/apply")
        tab.get_by_role("combobox").first.select_option(LEVEL)
        tab.get_by_role("textbox").nth(2).fill("39")
        tab.get_by_role("button", name="Decide").click()
        tab.wait_for_url("**/decisions/*")
        assert server.get_client().get("/decisions?limit=1").json()["decisions"][0]["application"] == {
            COLUMN: LEVEL,
            NUMBER: "39",
        }
