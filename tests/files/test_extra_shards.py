"""--shard: tensors in files outside the model's own, above all Flash-Next's n-gram table."""

from argparse import ArgumentParser

import pytest

from samebit.engine.files.identity import identity_of
from samebit.engine.files.locate import locate_model
from samebit.engine.files.model_file import TABLE, ModelFile
from samebit.engine.models.support import check_supported
from samebit.server.cli import serve
from samebit.server.cli.config_file import read_config
from samebit.server.cli.engine_flags import engine_options
from samebit.server.cli.llama_arguments import translate
from samebit.server.cli.offers import Offers
from samebit.server.cli.server_flags import server_settings
from samebit.server.serving.abilities import read_facts
from tests.architectures.family_gguf import arrays, write
from tests.architectures.running import outcome
from tests.files.refusals import refused
from tests.files.rewriting import contents, save


@pytest.fixture
def files(tmp_path):
    """The whole model, the model without its table, and the table."""
    metadata, tensors = contents(whole := write(tmp_path / "whole.gguf", "qwen4exp"))
    (folder := tmp_path / "apart").mkdir()
    table = save(folder / "ple-M-F16.gguf", {"general.architecture": "qwen4exp"}, {TABLE: tensors.pop(TABLE)})
    return whole, save(folder / "no-ple-M-F16.gguf", metadata, tensors), table


def parsed(*argv):
    serve.add_arguments(parser := ArgumentParser())
    args = parser.parse_args(argv)
    args.argv = argv
    return args, parser


def split(folder, metadata, tensors, *last_names):
    """In three shards, of which the second has the tensors named."""
    second = {name: tensors[name] for name in last_names}
    first, *others = (name for name in tensors if name not in second)
    shares = [{first: tensors[first]}, second, {name: tensors[name] for name in others}]
    for index, share in enumerate(shares):
        keys = {"split.no": index, "split.count": 3, "split.tensors.count": len(tensors)}
        yield save(folder / f"M-{index + 1:05}-of-00003.gguf", (metadata if not index else {}) | keys, share)


def test_a_table_in_its_own_file_gives_the_same_bits(files, device):
    whole, model, table = files
    options = engine_options(parsed("-m", str(model), "--ple", str(table))[0])
    apart = outcome(model, device, [5, 6, 7, 8], 3, extra_shards=options.extra_shards)
    assert apart == outcome(whole, device, [5, 6, 7, 8], 3)


def test_a_table_that_replaces_the_models_own_changes_its_identity(files, tmp_path):
    whole, model, table = files
    other = write(tmp_path / "other.gguf", "qwen4exp", {TABLE: -arrays("qwen4exp")[TABLE]})
    replaced = identity_of(ModelFile(whole, extra=[other]))
    assert replaced == identity_of(ModelFile(model, extra=[other])) != identity_of(ModelFile(whole))
    assert identity_of(ModelFile(model, extra=[table, model])) == identity_of(ModelFile(whole))


def test_only_a_shard_that_held_just_the_table_may_be_absent(files, tmp_path):
    whole, _, table = files
    first, second, _ = split(tmp_path, *contents(whole), TABLE)
    second.unlink()
    assert identity_of(ModelFile(first, extra=[table])) == identity_of(ModelFile(whole))
    with refused("shard 2 of 3 is missing"):
        ModelFile(first)
    for lost in ([TABLE, "blk.1.ple_key.weight"], ["blk.1.ple_key.weight"]):
        first, second, _ = split(tmp_path, *contents(whole), *lost)
        second.unlink()
        with refused("shard 2 of 3 is missing"):
            ModelFile(first, extra=[table])


def test_a_file_that_is_absent_misplaced_or_repeats_a_tensor_is_named(files, tmp_path):
    whole, model, table = files
    for path, extra, message in [
        (model, [], f"lacks the tensor {TABLE}.*--shard"),
        (table, [], "give it as --shard"),
        (model, [tmp_path / "absent.gguf"], "cannot read .*absent.gguf"),
        (model, [whole], "whole.gguf repeats the tensor"),
        (model, [table, table], "ple-M-F16.gguf repeats the tensor"),
    ]:
        with refused(message):
            check_supported(path, extra)


def test_a_folders_table_is_not_taken_for_its_model(files):
    _, model, _ = files
    assert locate_model(str(model.parent)) == model


def test_llama_servers_lists_and_variable_are_understood():
    assert translate(["--ple", "a,b", "--shard=c"], {}).given == ["--shard=a", "--shard=b", "--shard=c"]
    assert translate([], {"LLAMA_ARG_SHARD": "d"}).given == ["--shard=d"]


def test_one_of_many_models_has_its_table_in_the_configuration(files, tmp_path):
    whole, model, table = files
    config = tmp_path / "config.toml"
    config.write_text(f'[a]\nmodel = "{model}"\nshard = "apart/{table.name}"\n[b]\nmodel = "{whole}"')
    args, configured = read_config(*parsed("--config", str(config)))
    a, b = Offers(args, configured, lambda each: server_settings(each, True)).scan()
    assert not read_facts(a).fault
    assert [offer.open()[2].tensors[TABLE].shard.path for offer in (a, b)] == [table, whole]
