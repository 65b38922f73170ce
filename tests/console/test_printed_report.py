"""Page breaks in the printed model report."""

# Chromium breaks columns as it breaks pages, and only columns can be measured from a script.
LIST_STRANDED_HEADINGS = """(pageHeight) => {
    Object.assign(document.body.style, { zoom: 1, height: `${pageHeight}px`, columns: "900px", columnFill: "auto" });
    const getPage = (element) => Math.floor(element.getClientRects()[0].left / document.body.clientWidth + 0.01);
    return [...document.querySelectorAll("h2, h3")].filter((heading) => {
        const next = heading.nextElementSibling;
        const content = (next.matches("p") && next.nextElementSibling) || next;
        return getPage(content.querySelector("figure, tbody tr, li, dt") ?? content) !== getPage(heading);
    }).map((heading) => heading.textContent);
}"""


def test_heading_stays_with_its_content(console_deployment, open_console, browser):
    admin = open_console(console_deployment.server, console_deployment.keys["admin"])
    with browser.new_context(viewport={"width": 940, "height": 800}) as context:
        tab = context.new_page()
        tab.emulate_media(media="print")
        tab.set_content(admin.get("/console/models/1/report?product=consumer").text)
        for page_height in range(1200, 1500, 20):
            assert tab.evaluate(LIST_STRANDED_HEADINGS, page_height) == []
