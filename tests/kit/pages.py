"""Read a report's pages without a browser."""

from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag

MARKUP = '</pre></title><script>x()</script><img src=x onerror="y()">'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.file, self.elements, self.text = file, [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.text += " " * (tag in ("td", "dd", "tr", "p"))

    def handle_data(self, data):
        self.text += data

    @property
    def words(self):
        return " ".join(self.text.split())

    @property
    def broken_links(self):
        links = (attributes.get("href") or attributes.get("src") for _, attributes in self.elements)
        paths = (unquote(urldefrag(link).url) for link in links if link and link != "data:,")
        return [path for path in paths if path and not (self.file.parent / path).is_file()]


def pages_of(site):
    return [Page(file) for file in sorted(site.rglob("*.html"))]
