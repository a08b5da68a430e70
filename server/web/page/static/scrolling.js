// Keeps the end of a growing conversation in view, until the reader scrolls away from it.

const NEAR = 40; // pixels

/** Gives a function that goes to the end and follows it again. */
export function followEnd(scroller, content, button) {
  let following = true;
  let lastTop = 0;
  const toEnd = () => {
    following = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    button.hidden = true;
  };
  scroller.onscroll = () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR;
    if (atEnd || scroller.scrollTop < lastTop) following = atEnd;
    lastTop = scroller.scrollTop;
    button.hidden = following;
  };
  // What the reader unfolds should stay where it was.
  content.addEventListener("click", ({ target }) => {
    if (target.closest("article:not([aria-busy=true]) summary")) following = false;
  });
  const sizes = new ResizeObserver(() => following && toEnd());
  sizes.observe(content);
  sizes.observe(scroller);
  button.onclick = toEnd;
  return toEnd;
}
