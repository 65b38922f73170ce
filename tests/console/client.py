"""An HTTP client for the console that behaves like a browser with JavaScript disabled."""

from html.parser import HTMLParser

import httpx


class HtmlPage(HTMLParser):
    """A page's elements, as (tag, attributes), and its text."""

    def __init__(self, response):
        super().__init__()
        self.response, self.elements, self.text = response, [], ""
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def find_all(self, tag_name):
        return [attributes for tag, attributes in self.elements if tag == tag_name]

    def get_input_value(self, name):
        return next(element["value"] for element in self.find_all("input") if element.get("name") == name)

    @property
    def links(self):
        return [anchor["href"] for anchor in self.find_all("a") if anchor["href"].startswith("/")]

    @property
    def path(self):
        return self.response.url.path


class ConsoleClient(httpx.Client):
    def __init__(self, server):
        super().__init__(base_url=server.url, follow_redirects=True, timeout=60, verify=False)

    def open_page(self, path):
        return HtmlPage(self.get(path))

    def sign_in(self, key, path="/console/sign-in"):
        page = HtmlPage(
            self.post(path, data={"csrf": self.open_page(path).get_input_value("csrf"), "key": key})
        )
        self.csrf = page.get_input_value("csrf")
        return page

    def submit_form(self, path, files=None, **data):
        return HtmlPage(self.post(path, data={"csrf": self.csrf} | data, files=files))

    def submit_application(self, application, product="consumer", **form_values):
        field_values = {
            f"field:{name}": "" if value is None else value for name, value in application.items()
        }
        return self.submit_form(f"/console/apply?product={product}", **field_values, **form_values)

    def submit_policy(self, toml, action="backtest", base_version=None, **form_values):
        """Submit the editor's TOML view. `base_version` defaults to the live version."""
        base_version = base_version or self.open_page("/console/policy").get_input_value("base_version")
        form_values |= {"action": action, "base_version": base_version, f"{base_version}:source": toml}
        return self.submit_form("/console/policy/draft", **form_values)

    def upload_loans(self, content, product):
        """Upload `content` and return the URL of its preview page."""
        page = self.submit_form(
            "/console/training/uploads", {"file": ("loans.csv", content)}, product=product
        )
        return str(page.response.url)

    def crawl_pages(self, max_per_route=2):
        """Yield the pages reachable from /console. URLs that differ only in ids count as one route."""
        pending_links, visited_links, visited_routes = ["/console"], set(), []
        while pending_links:
            link = pending_links.pop(0)
            route = [
                "" if any(map(str.isdigit, part)) else part for part in link.partition("?")[0].split("/")
            ]
            if link not in visited_links and visited_routes.count(route) < max_per_route:
                visited_links.add(link)
                visited_routes.append(route)
                page = self.open_page(link)
                pending_links += page.links
                yield page
