"""A scripted support desk, with all that the viewer has to show. Token counts are the test provider's."""

from dataclasses import replace

from turnstore import Profile, Tool

from .agents import exchange
from .provider import MODELS, Provider, Say

POLICY = "\n".join(
    f"{number}. Check the order's record before you promise a date, a refund or a replacement in region {number}."
    for number in range(1, 61)
)
TOOLS = [Tool("find_order", "Finds an order."), Tool("track_parcel", "Asks the carrier."), Tool("refund", "Pays back.")]
SUPPORT = Profile(
    name="support",
    wire="anthropic",
    model="claude-sonnet-5-5",
    system=f"You help the customers of a bicycle shop.\nThe time is 10:00.\n{POLICY}",
    tools=TOOLS,
)
BILLING = replace(SUPPORT, name="billing", system=f"You settle refunds.\n{POLICY[:4000]}")
LATER = replace(SUPPORT, system=SUPPORT.system.replace("10:00", "10:05"))
OTHERS = [
    ("ticket-38", "openai-chat", "Which inner tube fits a 700x32 tyre?", "Any 700c tube marked 28 to 35 mm."),
    ("ticket-39", "gemini", "Can I change the address of an order?", "Yes, until the parcel is packed."),
    ("ticket-40", "bedrock-converse", "The brake pads squeal in the rain.", "Clean the rotors, then bed the pads in."),
    ("ticket-41", "openai-responses", "Do you ship frames abroad?", "We do, and the parcel takes about a week."),
]


def build(store):
    provider = Provider()

    def talk(branch, question, answer, *calls, profile=None):
        with branch.turn(question, profile=profile) as turn:
            for name, arguments, result in calls:
                _, reply = exchange(turn, Say(calls=[(name, arguments)]), provider)
                turn.tool_result(reply.tool_calls[0].id, result)
            return exchange(turn, Say(answer), provider)[1]

    for number, (id, wire, question, answer) in enumerate(OTHERS):
        profile = replace(SUPPORT, wire=wire, model=MODELS[wire], name="sales" if number % 2 else "support")
        chat = store.conversation(id, profile, owner=f"user-{number + 1}", metadata={"plan": "free"})
        talk(chat, question, answer, ("find_order", {"order": number}, {"status": "open"}))

    metadata = {"title": "Late wheelset, order 1042", "plan": "pro"}
    chat = store.conversation("ticket-42", SUPPORT, owner="user-7", metadata=metadata)
    scans = [{"day": day, "depot": "north", "note": "held for sorting, no space on the van"} for day in range(40)]
    first = talk(
        chat,
        "My wheelset was due on Monday and has not arrived. It is order 1042.",
        "The parcel was held at the north depot. It left this morning and should reach you on Thursday.",
        ("find_order", {"order": 1042}, {"item": "Gravel wheelset", "parcel": "P-77310", "shipping": 14.5}),
        ("track_parcel", {"parcel": "P-77310"}, {"due": "Thursday", "scans": scans}),
    )
    side = chat.fork(id="why-late", boundary="The history above is for reference only.")
    talk(side, "Why was the parcel held?", "The depot had no space on its vans. The order itself left on time.")
    talk(
        side.fork(id="carrier-claim"), "Draft a claim to the carrier.", "Parcel P-77310 missed its date at your depot."
    )
    talk(chat.fork(first.point, id="offer-voucher"), "Would a voucher be fair?", "Yes, for the cost of shipping.")
    talk(chat, "Can it go to a pickup point?", "Yes. I can send it to the one nearest your address.")
    refund = ("refund", {"order": 1042, "amount": 14.5}, {"ok": True})
    talk(chat, "I would like the shipping refunded.", "I have refunded $14.50.", refund, profile=BILLING)
    talk(chat, "Thanks. Will I get a message when it arrives?", "You will, with a code for the locker.")
    scribe = chat.fork(id="summary")
    summary = talk(scribe, "Summarise this.", "Order 1042 is late and goes to a pickup point. Shipping was refunded.")
    chat.compact(summary.text, through=scribe.forked_at)
    talk(chat, "How long will the locker hold it?", "Seven days from the message.")
    talk(chat, "Is the rim tape fitted?", "It is, and the valves are in the box.")
    chat = store.conversation("ticket-42", LATER)
    talk(chat, "And the warranty?", "Two years on the rims and hubs.")
    talk(chat, "That is all, thank you.", "You are welcome. Enjoy the ride.")
