// Asks the server for one reply. The request follows from what is stored, so it can be made again exactly.

import { call, events } from "./api.js";
import { pathTo } from "./conversation.js";
import { imageParts } from "./images.js";

const SENT_AS_THEY_ARE = [
  "model", "temperature", "top_p", "top_k", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty",
  "max_tokens", "thinking_budget",
];

function history(conversation, reply) {
  const system = reply.settings?.system;
  const turns = system ? [{ role: "system", content: system, images: [] }] : [];
  for (const { role, content, reasoning, images } of pathTo(conversation, reply.parent)) {
    const last = turns.at(-1);
    // A reply that failed leaves two prompts in a row, which many templates refuse.
    if (role === "user" && last?.role === "user") {
      last.content = [last.content, content].filter(Boolean).join("\n\n");
      last.images.push(...(images ?? []));
    } else if (content || images?.length) turns.push({ role, content, reasoning, images: [...(images ?? [])] });
  }
  return turns.map(({ role, content, reasoning, images }) => ({
    role,
    content: images.length ? [...imageParts(images), { type: "text", text: content }] : content,
    reasoning_content: reasoning || undefined,
  }));
}

function requestText(conversation, reply, extra) {
  const settings = reply.settings ?? {};
  const text = JSON.stringify({
    ...Object.fromEntries(SENT_AS_THEY_ARE.map((name) => [name, settings[name]])),
    messages: history(conversation, reply),
    enable_thinking: settings.thinking ? settings.thinking === "on" : undefined,
    stream: true,
    return_progress: true,
    timings_per_token: true, // so that a stopped reply has them too
    record_plan: true,
    ...extra,
  });
  // A seed has 64 bits, and JSON.stringify has no way to write so long a number.
  return settings.seed == null ? text : `${text.slice(0, -1)},"seed":${BigInt(settings.seed)}}`;
}

/** Streams the answer to `reply`'s request into `into`, and calls `changed` with the prompt's progress, or null after it. */
export async function complete(conversation, reply, { into = reply, extra = {}, signal, changed }) {
  const response = await call("v1/chat/completions", { body: requestText(conversation, reply, extra), signal });
  let finish;
  for await (const chunk of events(response)) {
    const { delta, finish_reason: reason } = chunk.choices[0] ?? {};
    into.response = chunk.id;
    into.content += delta?.content ?? "";
    into.reasoning += delta?.reasoning_content ?? "";
    into.timings = chunk.timings ?? into.timings;
    finish = reason ?? finish;
    changed(chunk.prompt_progress ?? null);
  }
  into.finish = finish ?? "stop";
}

export function promptProgress({ total, cache, processed }) {
  return { label: "Reading the prompt", share: total > cache ? (processed - cache) / (total - cache) : 1 };
}
