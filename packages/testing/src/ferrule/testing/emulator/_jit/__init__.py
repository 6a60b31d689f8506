"""Runs NVVM IR on the host.

`text` reads the IR, `translate` turns it into IR for the host with the help of the tables in
`intrinsics` and `ptx`, `program` compiles that, and `grid` runs a launch on the scheduler in
`runtime`.
"""
