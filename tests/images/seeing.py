"""The real front end of a model that sees, with a script where the engine would be."""

import dataclasses

import msgspec

from samebit.engine.protocol import Sight
from samebit.engine.vision.projector import Projector
from samebit.server.api.openai.chat_request import ChatBody, chat_request
from samebit.server.api.wire import convert
from tests.chat.scripted import Script


def projector(kind, patch, merge, tile=0, longest_side=0):
    return Projector(kind, patch, merge, tile, longest_side, 256, (), (0.5,) * 3, (0.5,) * 3)


# With the sizes of the published models.
PROJECTORS = {
    each.kind: each
    for each in (
        projector("qwen3vl_merger", 16, 2),
        projector("gemma4v", 16, 3),
        projector("gemma3", 14, 4, 896),
        projector("idefics3", 16, 4, 512, 2048),
    )
}


class SeeingScript(Script):
    def __init__(self, path, kind="qwen3vl_merger", context=16384, **settings):
        super().__init__(path, context, **settings)
        self.service = dataclasses.replace(self.service, projector=PROJECTORS[kind])
        ready = msgspec.structs.replace(self.service.ready, sight=Sight(identity="tower", most_tokens=4096))
        self.service.scheduler.engine_started(ready, self._handle)

    def work(self, **body):
        return self.model.chat(chat_request(convert(body, ChatBody, ""), sees=True)[0])

    def shown(self, job):
        """Its prompt, with each image's tokens as its grid."""
        pieces, end = [], 0
        for image in job.images:
            pieces += [self.text(job.prompt[end : image.start]), f"[{image.rows}x{image.columns}]"]
            end = image.end
        return "".join([*pieces, self.text(job.prompt[end:])])
