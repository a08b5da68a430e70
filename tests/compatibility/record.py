"""Installs a commit in a scratch folder, and records its surface and a sample of each file that it stores.

python -m tests.compatibility.record COMMIT
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility import command_lines, exchanges
from tests.compatibility.product import TUNING, Product, scores
from tests.files.safetensors_models import CONFIGS, weights, write_safetensors_model
from tests.rocm.toolchain import stand_in_root
from tests.serving.servers import ROOT

SHAPE = {
    **{"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "max_position_embeddings": 2048},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "tie_word_embeddings": True},
}


def install(commit, scratch):
    source, environment, uv = scratch / "source", scratch / "environment", [sys.executable, "-m", "uv", "-q"]
    subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "checkout", "-q", commit], cwd=source, check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    lock = [f"--constraints={path}" for path in source.glob("requirements.lock")]
    subprocess.run([*uv, "pip", "install", "--python", environment, *lock, f"{source}[rocm]"], check=True)
    return Product(environment, scratch, {"PYTHONPATH": ""})


def record(product, folder):
    def write(name, value):
        text = json.dumps(value, separators=(",", ":"))
        (folder / name).write_text(text.replace(str(product.folder), "") + "\n")

    tensors = weights(CONFIGS["qwen3"] | SHAPE)
    with product.serving(
        write_safetensors_model(folder / "safetensors", "qwen3", tensors=tensors, **SHAPE)
    ) as server:
        write("scores.json", scores(server))
    (imported,) = (product.cache / "imports").iterdir()
    shutil.copytree(imported, folder / "import", ignore=shutil.ignore_patterns(".lock"))

    write("commands.json", command_lines.discover(product))
    shutil.copy(ROOT / "tests/chat/templates/xml.jinja", folder / "template.jinja")
    requests = {"generator": exchanges.REQUESTS, "reranker": exchanges.RERANKER_REQUESTS}
    seen = exchanges.observe(product, folder, requests)
    write("requests.json", requests)
    write("http.json", seen)

    names = ("record", "cached_record", "choices_record")
    for name in names:
        write(f"{name}.json", seen["replies"][name]["content"])
    pairs = [(f"{names[0]}.json", f"{name}.json") for name in names]
    verdicts = [product.run("samebit", "explain", folder / a, folder / b, "--json").stdout for a, b in pairs]
    write("verdicts.json", [[*pair, json.loads(text)] for pair, text in zip(pairs, verdicts, strict=True)])

    product.run("samebit", "tune", "-m", product.tiny, *TUNING, ROCM_PATH=stand_in_root(), HIP_STANDIN="")
    shutil.copytree(product.cache / "tuning", folder / "tuning")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    name = ["git", "rev-parse", "--short=7", f"{parser.parse_args().commit}^{{commit}}"]
    commit = subprocess.check_output(name, cwd=ROOT, text=True).strip()
    kept = Path(__file__).with_name("releases") / commit
    if kept.exists():
        parser.error(f"{kept} exists, and a release's record never changes")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "record"
        record(install(commit, Path(scratch)), folder)
        shutil.copytree(folder, kept)
    print(f"recorded {kept}")


if __name__ == "__main__":
    main()
