"""Records how transformers renders and tokenises chats, as digests, for test_templates.py.

Run it in an environment of its own that has transformers:

    python tests/chat/record.py FOLDER_OF_TEMPLATES
"""

import hashlib
import json
import runpy
import sys
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded.json"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def answers(tokenizer, template, case):
    continued = case.get("continue_final_message", False)
    text = tokenizer.apply_chat_template(
        case["messages"],
        tools=case.get("tools"),
        chat_template=template,
        tokenize=False,
        add_generation_prompt=case.get("add_generation_prompt", not continued),
        continue_final_message=continued,
        **case.get("chat_template_kwargs", {}),
    )
    return {"text": digest(text), "tokens": digest(tokenizer.encode(text, add_special_tokens=False))}


def main(folder):
    import transformers

    # Not an import: with the project's root on the path, transformers would take our kernels for its own.
    shared = runpy.run_path(str(Path(__file__).parent / "conversations.py"))
    ordinary = shared["ORDINARY"]
    # AutoTokenizer would leave out the step in tokenizer.json that cuts out digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(SMOLLM)
    recorded = {"recorded_with": f"transformers {transformers.__version__} and the tokenizer of {SMOLLM}"}
    for name in shared["PUBLISHED"]:
        template = (folder / f"{name}.jinja").read_text()
        recorded[name] = {title: answers(tokenizer, template, case) for title, case in ordinary.items()}
    pinned_day = "{% macro strftime_now(format) %}" + shared["DAY"] + "{% endmacro %}"
    for name, left_out in shared["DEPARTURES"].items():
        template = pinned_day + (folder / f"{name}.jinja").read_text()
        recorded[name] = {
            t: answers(tokenizer, template, c) for t, c in ordinary.items() if t not in left_out
        }
    recorded["SmolLM2"] = {
        t: answers(tokenizer, None, case) for t, case in ordinary.items() if "tools" not in case
    }
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
