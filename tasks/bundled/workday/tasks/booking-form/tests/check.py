"""The form in Chromium, against an API that answers as each test tells it to."""

import json
import threading
import unittest

from browser import PageTest, Site

BOOKED = "Booked. Your reference is WK-7731"
WENT_WRONG = "Something went wrong. Please try again"
MESSAGES = {"name": "Enter your name", "email": "Enter a valid email address", "seats": "Choose 1 to 8 seats"}
VALID = {"name": "Front desk", "email": "desk+talks@example.org", "seats": "8"}


class Bookings(Site):
    def do_POST(self):
        test = self.server.test
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/api/bookings":
            self.answer(404, {})
            return

        test.received.append(json.loads(body))
        test.may_answer.wait()
        if test.reply:
            self.answer(*test.reply)


class Form(PageTest):
    site = Bookings

    def setUp(self):
        super().setUp()
        self.received, self.reply = [], (201, {"reference": "WK-7731"})
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.addCleanup(self.may_answer.set)
        self.visit()

    def submit(self, **values):
        for field, value in (VALID | values).items():
            self.fill(f"#{field}", value)
        self.click("#book")

    def invalid(self):
        return self.read("[...document.querySelectorAll('[aria-invalid=true]')].map((field) => field.id)")

    def description(self, field):
        return self.read(f"""(document.getElementById("{field}").getAttribute("aria-describedby") ?? "")
            .split(/\\s+/).map((id) => document.getElementById(id)?.textContent).join(" ")""")

    def announces(self, text):
        regions = "[...document.querySelectorAll('[role=status], [role=alert]')].map((one) => one.innerText)"
        return self.shows(text) and any(text in announced for announced in self.read(regions))

    def expect_errors(self, **messages):
        self.expect(self.invalid, list(messages))
        self.expect(lambda: self.read("document.activeElement.id"), next(iter(messages)))
        for field, message in messages.items():
            self.assertTrue(self.shows(message), message)
            self.assertIn(message, self.description(field))
        for field in MESSAGES.keys() - messages.keys():
            self.assertFalse(self.shows(MESSAGES[field]), field)
            self.assertNotIn(MESSAGES[field], self.description(field))
        self.assertIn("We send your ticket here", self.description("email"))

    def test_a_booking_is_sent_and_replaces_the_form(self):
        self.click("#newsletter")
        self.submit(name="  Front desk ", seats=" 3")
        self.expect(lambda: self.announces(BOOKED), True)

        self.assertEqual(self.received, [VALID | {"seats": 3, "newsletter": True}])
        self.assertFalse(
            self.read("document.getElementById('name')?.checkVisibility({visibilityProperty: true})")
        )

    def test_every_field_has_a_label(self):
        for field in [*VALID, "newsletter"]:
            self.assertTrue(self.read(f"document.getElementById('{field}').labels[0]?.innerText"), field)

    def test_all_errors_are_shown_and_then_cleared(self):
        self.submit(name="   ", email="", seats="0")
        self.expect_errors(**MESSAGES)
        self.submit(seats="9")
        self.expect_errors(seats=MESSAGES["seats"])

        self.assertEqual(self.received, [])

    def test_near_misses_are_not_sent(self):
        emails = ["desk@example", "a@b@example.org", "front desk@example.org"]
        for email, seats in zip(emails, ["2.5", "", "-1"], strict=True):
            self.submit(email=email, seats=seats)
            self.expect_errors(email=MESSAGES["email"], seats=MESSAGES["seats"])

        self.assertEqual(self.received, [])

    def test_errors_from_the_api_go_to_their_fields(self):
        errors = {"seats": "Only 2 seats are left", "email": "<desk> has booked already"}
        self.reply = 422, {"errors": errors}
        self.submit()
        self.expect_errors(email=errors["email"], seats=errors["seats"])

        self.reply = 422, {"errors": {"seats": "Only 1 seat is left"}}
        self.click("#book")
        self.expect_errors(seats="Only 1 seat is left")
        self.assertFalse(self.shows(errors["email"]))

    def test_it_can_be_sent_again_after_a_failure(self):
        for failure in [(500, {"reference": "none"}), None]:
            self.visit()
            self.reply = failure
            self.submit()
            self.expect(lambda: self.announces(WENT_WRONG), True)

            self.reply = 201, {"reference": "WK-7731"}
            self.click("#book")
            self.expect(lambda: (self.announces(BOOKED), self.shows(WENT_WRONG)), (True, False))
            self.assertEqual(self.received[-1], VALID | {"seats": 8, "newsletter": False})

    def test_impatience_books_once(self):
        self.may_answer.clear()
        for field, value in VALID.items():
            self.fill(f"#{field}", value)
        self.press("Enter")
        self.expect(lambda: len(self.received), 1)

        self.press("Enter")
        self.click("#book")
        self.settle()
        self.may_answer.set()
        self.expect(lambda: self.announces(BOOKED), True)
        self.assertEqual(len(self.received), 1)


unittest.main()
