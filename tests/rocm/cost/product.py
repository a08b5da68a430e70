"""One product by itself, outside any model."""

from samebit.kernels import ops
from samebit.kernels.memory import I32, Buffer, Matrix
from samebit.kernels.table import HostTable, StepTable, bucket_for


def product_step(kind, rows, columns, tokens, gated=False, experts=0, used=0):
    """Its program and table. With experts, it is their whole block: gate and up of these sizes, then down."""
    bucket = bucket_for(tokens)
    host = HostTable(StepTable.within(Buffer.new("table", 1, StepTable.size(1, 1, 1, 1), I32), 1, 1, 1))
    host.counts["rows"] = tokens
    live, x, out = host.table.live_rows, Buffer.new("x", bucket, columns), Buffer.new("out", bucket, rows)

    def matrix(rows=rows, columns=columns):
        return Matrix("weights", kind, rows, columns, read=None, experts=experts or 1)

    if experts:
        bank = ops.SwiGlu(matrix(), matrix(), matrix(columns, rows))
        return [ops.Experts(live, x, None, Buffer.new("scores", bucket, experts), used, bank, None)], host
    if gated:
        return [ops.GatedProject(live, x, None, matrix(), matrix(), out)], host
    return [ops.Project(live, x, None, (ops.Target(matrix(), out),))], host
