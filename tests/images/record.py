"""Records what transformers' Pillow processors make of drawn pictures, in processors.json.

Run it as a script, in an environment that has transformers and Pillow: python tests/images/record.py
"""

import json
from pathlib import Path

from drawing import hashed, pattern

RECORDED = Path(__file__).with_name("processors.json")
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZES = [(400, 336), (237, 401), (33, 20), (1500, 90), (700, 699)]
QUESTION = "What is it?"


def main():
    import transformers
    from transformers.models.gemma3.image_processing_pil_gemma3 import Gemma3ImageProcessorPil
    from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

    raw = {"do_rescale": False, "do_normalize": False, "return_tensors": "np"}

    def qwen(image, most):
        size = {"shortest_edge": 65536, "longest_edge": most * 1024}
        out = Qwen2VLImageProcessorPil(patch_size=16, size=size)(image, **raw)
        _, rows, columns = out["image_grid_thw"][0]
        blocks = out["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
        return [blocks.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * 16, columns * 16, 3)]

    def gemma4(image, most):
        out = Gemma4ImageProcessorPil(max_soft_tokens=most)(image, **raw)
        columns, rows = out["image_position_ids"][0].max(0) + 1
        patches = out["pixel_values"][0][: rows * columns].reshape(rows, columns, 16, 16, 3)
        return [patches.swapaxes(1, 2).reshape(rows * 16, columns * 16, 3)]

    def gemma3(image, most):
        out = Gemma3ImageProcessorPil(size={"height": 896, "width": 896})(image, **raw)
        return list(out["pixel_values"].transpose(0, 2, 3, 1))

    def smolvlm(image, most):
        longest = 512 if most == 64 else 2048
        out = Idefics3ImageProcessorPil.from_pretrained(SMOLVLM)(image, size={"longest_edge": longest}, **raw)
        return list(out["pixel_values"][0].transpose(0, 2, 3, 1))

    towers = {
        "qwen3vl_merger": (qwen, 4096, 100),
        "gemma4v": (gemma4, 280, 70),
        "gemma3": (gemma3, 256),
        "idefics3": (smolvlm, 1088, 64),
    }
    pixels = [
        {"kind": kind, "most": most, "given": size} | hashed(process(pattern(*size), most))
        for kind, (process, *budgets) in towers.items()
        for most in budgets
        for size in SIZES
    ]
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    ids = processor(text=text, images=[pattern(1000, 400)])["input_ids"][0]
    lines = ",\n".join(map(json.dumps, pixels))
    RECORDED.write_text(
        f'{{"transformers": "{transformers.__version__}",\n"pixels": [\n{lines}\n],\n'
        f'"smolvlm_prompt": {json.dumps(list(map(int, ids)), separators=(",", ":"))}}}\n'
    )


if __name__ == "__main__":
    main()
