gaudit watch: [--allow-inconclusive, --calls, --compute, --edges, --format, --known, --output, --quiet, --save,
  --strict, --timeout, --verbose, --write-known, -k, -m, -o, -q, -v]
gaudit step: [--allow-inconclusive, --compute, --format, --known, --max-memory, --output, --quiet, --same-as, --steps,
  --strict, --timeout, --verbose, --write-known, -k, -m, -o, -q, -v]
gaudit check: [--allow-code, --allow-inconclusive, --atol, --compute, --device, --dim, --dtype, --edges, --exitfirst,
  --format, --input, --jobs, --known, --library, --max-memory, --output, --quiet, --repro, --rtol, --same-as, --scheduler, --seed,
  --shard, --strict, --subject, --timeout, --verbose, --wide, --write-known, --wrt, -j, -k, -o, -q, -v, -x]
gaudit grad: [--allow-code, --atol, --dim, --dtype, --exitfirst, --format, --input, --jobs, --max-memory, --output,
  --quiet, --rtol, --seed, --timeout, --verbose, --wide, --wrt, -j, -k, -o, -q, -v, -x]
gaudit flow: [--allow-code, --dim, --dtype, --exitfirst, --format, --input, --jobs, --max-memory, --output, --quiet,
  --seed, --timeout, --verbose, --wide, --wrt, -j, -k, -o, -q, -v, -x]
gaudit report: [--allow-inconclusive, --format, --output, --quiet, --since, --verbose, -o, -q, -v]
gaudit ops: []
gaudit schema: []
python: [GauditError, GradientWarning, assert_gradients, audit, check]
gaudit.check: [allow_code, allow_inconclusive, atol, compute, device, dims, dtype, edges, fail_fast, inputs, jobs,
  keyword, known, library, max_memory, paths, repro, rtol, same_as, scheduler, seed, shard, strict, subject, timeout, wide, wrt]
spec keys: [allow, args, atol, cases, command, compute, device, dims, dtype, edges, error, expect, file, fill, formula,
  framework, grad, graph, init, inputs, jax, keep, key, layout, loss, modes, name, numpy, onnx, op, order, output, outputs, range, reference,
  require, rtol, same_as, seed, shape, skip, step, structure, subject, sweep, threads, tolerance, torch, upstream,
  value, version, wide, wrt, xfail]
report Change: [after, before, id, worse]
report: [cases, changes, complete, functions, missing_functions, ok, passed_over, patterns, run, summary, version, warnings]
report Run: [options, shard, time, version]
report Weights: [audited, found]
report SweepPattern: [failed, file, name, rule, total]
report Check: [components, detectable_absolute_error, detectable_error, dtype, edge, excused, input, kind, method, output,
  step, unchecked, verdict, wrong]
report Location: [column, file, line]
report Component: [actual, bound, position, reference]
report Finding: [also, check, code, edge, hint, input, location, message, node, severity, worst]
report CaseResult: [caller, checks, chosen, file, findings, functions, id, line, name, params, reason, repro, seconds, unsupported,
  verdict, weights]
edge kinds: [aliases, calls, frozen, indices, kinks, large, layouts, masks, matrices, outputs, sizes, ties, tiny, upstreams,
  zeros]
finding codes: [backward-error, bad-subgradient, blocked, forward-mismatch, hidden-by-zeros, ignores-upstream, layout-dependent,
  mismatch, missing, mutates-input, non-finite, nondeterministic, not-accumulated, other-weights, permuted,
  precision-loss, scaled, shared-weight, sign-flipped, spurious, stateful, unchecked, untrained, unused, wrong-shape]
other codes: [cluster-error, crashed, device-ignored, fixed-axis, internal-error, invalid-input, limit-exceeded, not-a-shape,
  output-flood, refused, subject-error, timeout, unexpected-pass, unsupported, unsupported-operator, unwritable]
