"""The prefix index: a tree of pages, keyed by the tokens themselves.

- A node's page holds the KV of the node's tokens, which follow those of its ancestors.
- Only a full node has children, and no node's tokens are a prefix of a sibling's.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from ...kernels.table import PAGE_TOKENS
from ..protocol import Span
from ..text.prefixes import common_prefix
from .allocator import PageAllocator

_tokens_of = attrgetter("tokens")


@dataclass(eq=False, slots=True)
class Node:
    parent: Node | None
    tokens: tuple[int, ...]
    page: int
    history: list[Span]  # those that touch this page, uncut
    children: list[Node] = field(default_factory=list)  # sorted, so the best match is a neighbour


@dataclass(frozen=True, slots=True)
class Hit:
    length: int
    nodes: list[Node]  # the last may be of use only in part
    fork: int  # where the cached tokens go another way, or 0; it may lie past `length`

    def history(self) -> list[Span]:
        """Spans that tile the hit, naming the plans that first computed it."""
        return join_histories((node.history for node in self.nodes), self.length)


def join_histories(pages: Iterable[list[Span]], length: int) -> list[Span]:
    """Tiles the first `length` positions, given the spans that touch each page."""
    spans: list[Span] = []
    previous = None
    for index, history in enumerate(pages):
        start, end = index * PAGE_TOKENS, min((index + 1) * PAGE_TOKENS, length)
        for span in history:
            if span.start < end:
                first = spans.pop().start if span == previous else max(span.start, start)
                # Drafts are another request's guesses, and no part of the shared prefix.
                spans.append(replace(span, start=first, end=min(span.end, end), drafted=None, drafter=None))
                previous = span
    return spans


class PrefixIndex:
    def __init__(self, pages: int) -> None:
        self.allocator = PageAllocator(pages)
        self.after_eviction: list[Callable[[], None]] = []
        self._root = Node(None, (), -1, [])
        self._nodes: dict[int, Node] = {}  # by page

    def __contains__(self, node: Node) -> bool:
        return self._nodes.get(node.page) is node

    def find(self, tokens: list[int], limit: int) -> Hit:
        """The longest cached prefix of at most `limit` tokens."""
        path, matched = [self._root], 0
        while matched < limit and matched == (len(path) - 1) * PAGE_TOKENS:
            wanted, children = tuple(tokens[matched : min(matched + PAGE_TOKENS, limit)]), path[-1].children
            index = bisect_left(children, wanted, key=_tokens_of)
            near = [
                (common_prefix(node.tokens, wanted), node) for node in children[max(0, index - 1) : index + 1]
            ]
            shared, best = max(near, key=lambda pair: pair[0], default=(0, self._root))
            if not shared:
                break
            path.append(best)
            matched += shared
        ran_out = not path[-1].children and matched == (len(path) - 2) * PAGE_TOKENS + len(path[-1].tokens)
        return Hit(matched, path[1:], 0 if ran_out else matched)

    def publish(
        self, path: list[Node], tokens: list[int], length: int, pages: Sequence[int], history: list[Span]
    ) -> None:
        """Offers a sequence's first `length` positions to later ones, and extends `path` to hold them."""
        # The last node may have been partial. One that is still indexed vouches for all before it.
        del path[-1:]
        while path and path[-1] not in self:
            path.pop()
        kept, parent = len(path), path[-1] if path else self._root
        for start in range(kept * PAGE_TOKENS, length, PAGE_TOKENS):
            end, children = min(start + PAGE_TOKENS, length), parent.children
            own, page = tuple(tokens[start:end]), pages[start // PAGE_TOKENS]
            index = bisect_left(children, own, key=_tokens_of)
            if index < len(children) and children[index].tokens[: len(own)] == own:
                node = children[index]
            else:
                if index and own[: len(children[index - 1].tokens)] == children[index - 1].tokens:
                    node = children[index - 1]
                    self._forget(node.page)
                else:
                    node = Node(parent, own, page, [])
                    children.insert(index, node)
                first = bisect_right(history, start, key=attrgetter("end"))
                last = bisect_left(history, end, key=attrgetter("start"))
                node.tokens, node.page, node.history = own, page, history[first:last]
                self._nodes[page] = node
                self.allocator.cache(page)
            path.append(node)
            parent = node
        self.touch(path[kept:])

    def touch(self, path: list[Node]) -> None:
        """Marks a path as just used, leaving its end to be evicted first."""
        for node in reversed(path):
            self.allocator.touch(node.page)

    def evict_oldest(self) -> None:
        """Frees the least recently used idle page, and forgets all that follows it."""
        top = self._nodes[next(iter(self.allocator.idle))]
        assert top.parent
        del top.parent.children[bisect_left(top.parent.children, top.tokens, key=_tokens_of)]
        doomed = [top]
        while doomed:
            node = doomed.pop()
            doomed += node.children
            self._forget(node.page)
        for notify in self.after_eviction:
            notify()

    def _forget(self, page: int) -> None:
        del self._nodes[page]
        self.allocator.uncache(page)

    def check_integrity(self) -> set[int]:
        """Asserts the rules above, and gives the pages that nodes name."""
        reached: dict[int, Node] = {}
        stack = [self._root]
        while stack:
            node = stack.pop()
            assert not node.children or node is self._root or len(node.tokens) == PAGE_TOKENS
            for a, b in zip(node.children, node.children[1:], strict=False):
                assert a.tokens < b.tokens and b.tokens[: len(a.tokens)] != a.tokens
            reached |= {child.page: child for child in node.children}
            stack += node.children
        assert reached == self._nodes
        return set(reached)
