"""The conversation that speed is measured on: twelve messages, about 1,700 characters."""

QUESTIONS = (
    "My replacement laptop under request {n} was due on Monday and nobody has heard about it.",
    "Invoice {n} shows the old price although we moved to the annual plan last month.",
    "I followed those steps twice and it still fails. Could you look at reference {n} again?",
    "Since this morning the reports page for workspace {n} only shows a spinning wheel.",
    "Right, that is clearer. Who do I contact if nothing has changed on {n} by Friday?",
)
ANSWERS = (
    "Sorry to keep you waiting. I found record {n} and the hold-up is on our side, so I have asked "
    "the team that owns it to put it right, which usually takes them about two working days.",
    "Thank you for the detail. Go to Account, then History, and open item {n}. If it is still "
    "marked as waiting once you reload the page, let me know and I will dig into the logs.",
    "I have made the change and filed it under {n}. A summary is on its way to your inbox and "
    "should be there within a few minutes. Was there something else that you needed today?",
)


def generate_conversation(rng):
    return [
        {"role": role, "content": rng.choice(lines).format(n=rng.randrange(10**5, 10**6))}
        for _ in range(6)
        for role, lines in (("user", QUESTIONS), ("assistant", ANSWERS))
    ]
