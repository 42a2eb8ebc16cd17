import json
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from recipes import rotate

import ropespec
from ropespec.conformance.report.html import page
from ropespec.conformance.report.json import document
from ropespec.conformance.report.markdown import markdown

MARKUP = "<script>alert(1)</script> ``` [a](b) **c** $body \x1b[2J [red]"


@pytest.fixture(scope="module")
def report():
    def kernel(x, positions, config):
        if x.shape[-1] == 6:
            raise RuntimeError(MARKUP)
        if x.shape[-1] < 6:
            raise ropespec.Unsupported(MARKUP)
        result = rotate(x, positions, config)
        result[..., -1] = result[..., -1].where(positions[:, None] < 1024, float("nan"))
        return result

    kernel.__name__ = MARKUP
    return ropespec.check(ropespec.kernel(kernel), select="edges/*/float32")


def parsed(html):
    tags, words = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed(html)
    return tags, "".join(words)


def test_the_users_text_stays_text(report):
    assert "\x1b" not in str(report) and "[red]" in str(report)
    for html in (page([report]), MarkdownIt().render(markdown([report]))):
        tags, words = parsed(html)
        assert not {"script", "a", "img", "link"} & {tag for tag, _ in tags}
        assert words.count("<script>alert(1)</script> ``` [a](b) **c** $body") >= 3


def test_the_heat_map_is_red_only_where_the_fault_is(report):
    rows = re.findall(r"<tr><th>([\d,]+)[^<]*(<td.*)", page([report]))
    for first_position, cells in rows:
        red = [column for column, cell in enumerate(cells.split("<td")[1:]) if "h7" in cell]
        assert (31 in red) == (int(first_position.replace(",", "")) >= 1024)
        assert all(column >= 24 for column in red)
    assert len(rows) == 19


def test_json_has_no_bare_nan(report):
    (kernel,) = json.loads(json.dumps(document([report]), allow_nan=False))["kernels"]
    assert {finding["status"] for finding in kernel["findings"]} == {"fail", "crash", "unsupported"}
    assert kernel["findings"][0]["worst"]["got"] == "nan"
