"""Of the four threads, one invoice has been paid and one is only a quote."""

from gordon import TaskVerifier

UNPAID = {"posters": "412.50", "servers": "129.00"}


def validation_function(state):
    emails = state["gomail"]["emails"]
    forwarded = [mail["body"] for mail in emails if mail["to"][:1] and "accounts@" in mail["to"][0]["email"]]
    labelled = {mail["threadId"] for mail in emails if "invoices" in map(str.lower, mail["labels"])}
    inbox = {mail["threadId"] for mail in emails if "INBOX" in mail["labels"]}
    has_each = all(any(amount in body for body in forwarded) for amount in UNPAID.values())

    steps = [
        TaskVerifier(
            "forwarded", has_each and len(forwarded) == 2, f"Accounts got {len(forwarded)} messages."
        ),
        TaskVerifier("labelled", labelled == set(UNPAID), f"Labelled: {sorted(labelled)}."),
        TaskVerifier("archived", inbox == {"cards", "quote"}, f"Still in the inbox: {sorted(inbox)}."),
    ]
    return [step.verdict for step in steps].count(True) / len(steps), steps
