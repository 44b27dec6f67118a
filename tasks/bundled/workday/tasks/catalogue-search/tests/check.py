"""The page in Chromium, against an API whose slow answers wait until the test lets them go."""

import threading
import unittest
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from browser import PageTest, Site

CODE = "<i>" + "HX_0123456789" * 4
UNAVAILABLE = "Search is unavailable"

TEXT_OUT_OF_VIEW = """[...document.querySelectorAll(".name, .code")].filter((element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();

    let isCut = text.width === 0 || text.left < -1 || text.right > innerWidth + 1;
    for (let box = element; box !== document.body; box = box.parentElement) {
        const { right, bottom } = box.getBoundingClientRect();
        isCut ||= getComputedStyle(box).overflow !== "visible" && (text.right > right + 1 || text.bottom > bottom + 4);
    }
    return isCut;
}).length"""


class Parts(Site):
    def do_GET(self):
        address = urlsplit(self.path)
        if address.path != "/api/parts":
            super().do_GET()
            return

        text = parse_qs(address.query).get("q", [""])[0]
        if text.startswith("slow"):
            self.server.test.is_asked.set()
            self.server.test.may_answer.wait()

        with suppress(ConnectionError):  # The page may have given up on it.
            if text.endswith("overload"):
                self.answer(503, [])
            elif text != "drop":
                self.answer(200, [] if text == "nothing" else [{"name": f"Part {text}", "code": CODE}])


class Search(PageTest):
    site = Parts

    def setUp(self):
        super().setUp()
        self.is_asked, self.may_answer = threading.Event(), threading.Event()
        self.addCleanup(self.may_answer.set)
        self.visit()

    def texts(self, name="name"):
        return self.read(
            f"[...document.querySelectorAll('#results .part .{name}')].map((one) => one.textContent)"
        )

    def find(self, text):
        self.fill("#query", text)
        self.expect(self.texts, [f"Part {text}"] if text else [])

    def overtake(self, slow, then):
        self.fill("#query", slow)
        self.expect(self.is_asked.is_set, True)
        self.find(then)
        self.may_answer.set()
        self.settle()

    def test_a_late_answer_is_ignored(self):
        self.overtake("slow", then="hinge")
        self.assertEqual((self.texts(), self.shows(UNAVAILABLE)), (["Part hinge"], False))

    def test_a_late_failure_is_ignored(self):
        self.overtake("slow overload", then="hinge")
        self.assertEqual((self.texts(), self.shows(UNAVAILABLE)), (["Part hinge"], False))

    def test_a_late_answer_does_not_fill_an_emptied_page(self):
        self.overtake("slow", then="")
        self.assertEqual(
            (self.texts(), self.shows(UNAVAILABLE), self.shows("No parts found")), ([], False, False)
        )
        self.assertFalse(self.read("new URLSearchParams(location.search).get('q')"))

    def test_any_text_is_sent_and_shown_as_it_is(self):
        for text in ("nuts & bolts", "#8", "a+b 5%", "<b>M6</b> &amp;"):
            self.find(text)
        self.assertEqual(self.texts("code"), [CODE])

    def test_a_failure_is_shown_until_a_search_works(self):
        for failing in ("overload", "drop"):
            self.find("hinge")
            self.expect(lambda: self.shows(UNAVAILABLE), False)
            self.fill("#query", failing)
            self.expect(lambda: (self.texts(), self.shows(UNAVAILABLE)), ([], True))

        self.fill("#query", "nothing")
        self.expect(lambda: (self.shows("No parts found"), self.shows(UNAVAILABLE)), (True, False))

    def test_the_address_brings_a_search_back(self):
        text = "#8 nuts & 5% + more"
        self.find(text)
        self.expect(lambda: self.read("new URLSearchParams(location.search).get('q')"), text)
        self.visit(self.read("location.pathname + location.search"))

        self.expect(self.texts, [f"Part {text}"])
        self.assertEqual(self.read("document.querySelector('#query').value"), text)

    def test_it_fits_a_phone(self):
        self.visit(width=360)
        self.find("hinge")

        self.assertTrue(
            self.read("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
        )
        self.assertLessEqual(self.read("document.querySelector('#query').getBoundingClientRect().right"), 360)
        self.assertEqual(self.read(TEXT_OUT_OF_VIEW), 0)


unittest.main()
