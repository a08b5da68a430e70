"""Turns a request into jobs for the engine. This is slow work: call it through `run_with_trials`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import msgspec

from ...engine.protocol import MOST_IMAGE_BYTES, ConstraintSpec, PromptImage, ReplyTokens, ThoughtSpec
from ...kernels.errors import SamebitError
from ..images.attachments import IMAGE_MARK
from ..images.markers import MARKERS
from . import limits
from .cancellation import stop_if_abandoned
from .errors import RequestError
from .formats.tokens import reply_tokens
from .grammar.reply import enforceable_tools, reply_grammar
from .grammar.trial import require_grammar_thread
from .jobs import Work, check_tokens, new_job, new_work
from .parsing.decoder import Echo
from .parsing.reply import ParserConfig
from .prompt.encoder import Encoded, Encoder, check_length, check_message_count, check_size
from .prompt.renderer import Prompt, Renderer
from .prompt.template import Template, unmarked
from .request import ChatRequest, CompletionRequest, OutputFormat
from .tools.choice import callable_tools, enforces_calls

if TYPE_CHECKING:
    from ...engine.sampling.constraint import Constraints
    from ..images.pictures import Picture
    from ..images.prompting import ImagePrompter
    from ..images.reader import ImageReader
    from ..serving.service import Service

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
COMPLETION_TOKENS = 16  # OpenAI's default for /v1/completions
VOUCHED_GRAMMARS = 32
CHECKPOINT_GAIN = 16  # a checkpoint costs a hybrid model a step, so it must save this many tokens


class ChatModel:
    def __init__(self, service: Service) -> None:
        self.service = service
        settings, tokenizer = service.settings, service.tokenizer
        self.encoder = Encoder(tokenizer)
        self.variables = {
            name: tokenizer.token_bytes(token).decode(errors="replace") if token is not None else ""
            for name, token in (("bos_token", tokenizer.bos), ("eos_token", tokenizer.eos))
        }
        source = settings.chat_template or tokenizer.chat_template
        source = source or "{{ bos_token }}" * tokenizer.add_bos + CHATML
        control_tokens = self.encoder.control_tokens
        opening = self.variables["bos_token"] * tokenizer.needs_bos
        template = Template(source, control_tokens, self.variables, opening)
        self.renderer = Renderer(template, control_tokens, settings.template_kwargs, settings.thinking_budget)
        self.reply_tokens = reply_tokens(self.renderer.traits.reply_format, tokenizer)  # of raw completions
        self._vocabulary_fault = lru_cache(VOUCHED_GRAMMARS)(self._find_vocabulary_fault)

    def chat_text(self, request: ChatRequest) -> str:
        prompt, pictures = self._prompt(request)
        return unmarked(self._prompter.as_text(prompt) if pictures else prompt.text)

    def count_chat(self, request: ChatRequest) -> int:
        prompt, pictures = self._prompt(request)
        check_size(prompt.text, "messages")
        return len(self._encoded(replace(prompt, shared=()), pictures)[0].tokens)

    def chat(self, request: ChatRequest) -> Work:
        context = self.service.ready.context
        # Templates may drop parts of the assistant's turns, but they keep the rest.
        kept = "\n".join(message.content for message in request.messages if message.role != "assistant")
        self.encoder.refuse_oversized(IMAGE_MARK.sub("", kept), context, "messages")
        prompt, pictures = self._prompt(request, context)
        text = self._prompter.as_text(prompt) if pictures else prompt.text
        self.encoder.refuse_oversized(text, context, "messages")
        stop_if_abandoned()
        encoded, images = self._encoded(prompt, pictures)
        check_length(encoded.tokens, context, "messages")
        if request.options.choices * sum(len(image.pixels) for image in images) > MOST_IMAGE_BYTES:
            raise RequestError(
                "each choice takes a copy of the images, and these are too large for so many", "n"
            )
        reply = reply_tokens(prompt.reply_format, self.service.tokenizer)
        config, constraint = self._shape_of_reply(request, prompt, reply)
        max_tokens = self.service.settings.max_tokens
        job = new_job(self.service, encoded.tokens, request.options, reply, constraint, max_tokens)
        job = msgspec.structs.replace(
            job, images=images, checkpoints=worthwhile_checkpoints(encoded.lengths, len(encoded.tokens))
        )
        job = msgspec.structs.replace(job, thought=_thought_spec(prompt, bool(config.tools)))
        return new_work(self.service, [(job, None)], request.options, config)

    def _shape_of_reply(
        self, request: ChatRequest, prompt: Prompt, reply: ReplyTokens
    ) -> tuple[ParserConfig, ConstraintSpec | None]:
        """What the parser is to expect, and what the engine is to enforce."""
        format, choice, reply_format = request.options.format, request.tool_choice, prompt.reply_format
        tools, enforced = callable_tools(request), enforces_calls(request)
        marks = reply_format.think if prompt.thought in ("open", "forced") else None
        grammar = None
        if enforced:
            tools = enforceable_tools(reply_format, tools)
        if enforced or format:
            calls_in, gap = reply_format if enforced else None, marks.gap if marks else ""
            grammar = reply_grammar(format, calls_in, tools, choice, gap, prompt.content_header)
            self._try_grammar(grammar, format, reply)
        config = ParserConfig(
            thought=prompt.thought,
            reply_format=reply_format,
            content_header=prompt.content_header,
            tools={tool.name: tool for tool in tools},
            declared={tool.name: tool.parameters for tool in request.tools},
            parallel=choice.parallel,
            enforced=enforced,
            required=choice.mode == "required",
            formatted=format is not None,
        )
        if grammar is None and prompt.budget is None:
            return config, None
        if marks is None:
            return config, ConstraintSpec(grammar=grammar)
        return config, ConstraintSpec(
            grammar=grammar,
            thinking_start=marks.opening if prompt.thought == "forced" else None,
            thinking_end=marks.end,
            thinking_gap=marks.gap,
            thinking_budget=prompt.budget,
        )

    def complete(self, request: CompletionRequest) -> Work:
        options = request.options
        if len(request.prompts) * options.choices > limits.SEQUENCES:
            raise RequestError(f"prompts times n may be at most {limits.SEQUENCES}", "prompt")
        constraint = None
        if options.format:
            grammar = reply_grammar(options.format)
            self._try_grammar(grammar, options.format, self.reply_tokens)
            constraint = ConstraintSpec(grammar=grammar)
        scored_echo = request.echo and options.top_logprobs is not None
        prompts = []
        for prompt in request.prompts:
            tokens = self.raw_tokens(prompt, "prompt", special=True)
            job = new_job(
                self.service,
                tokens,
                options,
                self.reply_tokens,
                constraint,
                self.service.settings.max_tokens or COMPLETION_TOKENS,
            )
            job = msgspec.structs.replace(job, prompt_logprobs=scored_echo)
            prompts.append((job, self._echo(prompt, tokens) if request.echo else None))
        return new_work(self.service, prompts, options, ParserConfig())

    def raw_tokens(self, prompt: str | list[int], param: str, special: bool) -> list[int]:
        """The tokens of a prompt that needs no template, checked against the model."""
        stop_if_abandoned()
        context = self.service.ready.context
        if isinstance(prompt, str):
            self.encoder.refuse_oversized(prompt, context, param)
            prompt = self.encoder.plain(prompt, special)
        check_length(prompt, context, param)
        check_tokens(self.service, prompt, param)
        return prompt

    def _prompt(self, request: ChatRequest, context: int | None = None) -> tuple[Prompt, list[Picture]]:
        """With no `context`, the images come without their pixels."""
        check_message_count(len(request.messages), "messages")
        if len(request.tools) > limits.TOOLS:
            raise RequestError(f"there may be at most {limits.TOOLS}", "tools")
        constrained = enforces_calls(request) or request.options.format is not None
        if not request.images:
            return self.renderer.render(request, constrained), []
        request, pictures = self.image_reader.admit(request, context)
        request = replace(request, messages=self._prompter.for_template(request.messages))
        return self._prompter.expanded(self.renderer.render(request, constrained), pictures), pictures

    def _encoded(self, prompt: Prompt, pictures: list[Picture]) -> tuple[Encoded, tuple[PromptImage, ...]]:
        if pictures:
            return self._prompter.encoded(prompt, pictures)
        return self.encoder.marked(prompt.text, prompt.shared), ()

    @cached_property
    def image_reader(self) -> ImageReader:
        """For a model that sees. Others never import Pillow."""
        from ..images.reader import ImageReader

        assert self.service.projector
        return ImageReader(self.service.projector, self.service.ready, self.service.settings)

    @cached_property
    def _prompter(self) -> ImagePrompter:
        from ..images.prompting import ImagePrompter

        assert self.service.projector
        markers = MARKERS[self.service.projector.kind]
        return ImagePrompter(markers, self.renderer, self.encoder, self.service.tokenizer)

    def _echo(self, prompt: str | list[int], tokens: list[int]) -> Echo:
        tokenizer = self.service.tokenizer
        pieces = [tokenizer.token_bytes(token) for token in tokens]
        if not isinstance(prompt, str):
            return Echo(b"".join(pieces).decode(errors="replace"), pieces)
        # The tokenizer may have put a BOS token and a space before the client's text.
        first = int(tokens[0] == tokenizer.bos and not prompt.encode().startswith(pieces[0]))
        pieces[:first] = [b""] * first
        if tokenizer.space_prefix and pieces[first:]:
            pieces[first] = pieces[first].removeprefix(b" ")
        return Echo(prompt, pieces)

    @cached_property
    def _constraints(self) -> Constraints:
        from ...engine.sampling.constraint import Constraints

        return Constraints(self.service.file, self.service.ready.vocab_size)

    def _try_grammar(self, grammar: str, format: OutputFormat | None, reply: ReplyTokens) -> None:
        """A client's own grammar may name tokens, which only the vocabulary can vouch for."""
        if format and format.kind == "grammar" and (fault := self._vocabulary_fault(grammar, reply)):
            raise RequestError(fault, format.param)

    def _find_vocabulary_fault(self, grammar: str, reply: ReplyTokens) -> str:
        require_grammar_thread(grammar)
        try:
            self._constraints.start(ConstraintSpec(grammar=grammar), (), reply).masks(())
        except SamebitError as error:
            return str(error)
        return ""


def _thought_spec(prompt: Prompt, may_call: bool) -> ThoughtSpec | None:
    marks = prompt.reply_format.think
    if marks is None or prompt.thought == "none":
        return None
    opener, closer = prompt.reply_format.opener, prompt.reply_format.closer  # with none, JSON ends a call
    return ThoughtSpec(
        start=None if prompt.thought == "open" else marks.start,
        end=marks.end,
        gap=marks.gap,
        content_header=prompt.content_header,
        call_end=(closer or (opener and "}") or None) if may_call else None,
        call_start=opener if may_call and opener and not closer else None,
    )


def worthwhile_checkpoints(lengths: Sequence[int], prompt_length: int) -> tuple[int, ...]:
    kept = [0]
    for length in lengths:
        if kept[-1] + CHECKPOINT_GAIN <= length < prompt_length:
            kept.append(length)
    return tuple(kept[1:])
