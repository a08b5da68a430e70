"""A drafter that exists only here saves steps and changes no bit, with no other change to the engine."""

from samebit.engine.drafters import choice
from samebit.engine.drafters.drafter import Drafter
from samebit.engine.step.sequence import Proposal
from tests.architectures.running import outcome

PROMPT = [5, 6, 7, 8]


class Informed(Drafter):
    """It knows the reply, but gets every third draft wrong."""

    source = "mtp"

    def __init__(self, reply):
        self.tokens, self.accepted = PROMPT + reply, []

    def propose(self, sequence, most):
        ahead = self.tokens[len(sequence.tokens) :][:most]
        return Proposal(len(ahead), tuple(token ^ (index == 2) for index, token in enumerate(ahead)), "mtp")

    def kept(self, piece, accepted):
        if piece.drafted:
            self.accepted.append(accepted)


def test_a_new_drafter(generated, device, monkeypatch):
    model = generated("tiny")
    plain = outcome(model, device, PROMPT, max_tokens=14)
    drafter = Informed([token for token, _ in plain.reply])
    monkeypatch.setattr(choice, "MtpDrafter", lambda head: drafter)
    drafted = outcome(model, device, PROMPT, max_tokens=14, draft="mtp", draft_max=4, copy_max=0)
    assert drafted.reply == plain.reply
    assert drafter.accepted[:4] == [2, 2, 2, 2]
