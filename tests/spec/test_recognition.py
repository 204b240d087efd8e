import pytest

from gaudit.spec.recognition import is_plainly_not_a_spec, models_named_by

OTHERS = {
    "workflow": "name: CI\non: {workflow_dispatch: {inputs: {n: {default: 1}}}}\njobs: {test: {runs-on: linux}}",
    "action": "name: Audit\ndescription: d\ninputs:\n  graph: {description: g}\noutputs: {}\nruns: {using: node20}",
    "gitlab": "stages: [test]\ntest:\n  script: [pytest]\n  rules: !reference [.base, rules]",
    "compose": "version: '3'\nservices: {db: {image: postgres}}",
    "kubernetes": "apiVersion: v1\nkind: Pod\n---\napiVersion: v1\nkind: RoleBinding\nsubjects: [{kind: User}]",
    "openapi": "openapi: 3.0.0\ninfo: {version: 1}\npaths: {}",
    "conda": "name: env\nchannels: [conda-forge]\ndependencies: [onnx]",
    "helm": "{{- if .Values.on }}\nkind: Pod\nname: {{ .Values.name }}\n{{- end }}",
    "recipe": "{% set version = '1' %}\npackage:\n  name: a",
    "mkdocs": "site_name: a\nemoji: !!python/name:material.extensions.emoji.twemoji",
    "ansible": "- hosts: all\n  tasks: [{name: ping}]",
    "training": "seed: 0\ndevice: cuda\ndtype: float32\nloss: mse\nlr: 1e-3",
    "test table": "cases:\n- {url: /a, status: 200}",
    "broken": "services:\n  db: [\n",
    "empty": "",
}
SPECS = {
    "clean": "inputs: {x: 1}\ngraph: x",
    "misspelt": "inptus: {x: [1]}\ngrpah: x",
    "capitals": "Inputs: {x: [1]}\nGraph: x",
    "other words": "title: t\nauthor: me\ndescription: d\ninputs: {x: {shape: [2]}}\ngraph: x",
    "wrong word": "inputs: {x: {shape: [2]}}\nexpression: x",
    "misspelt cases": "case:\n- {name: a, onnx: m.onnx}",
    "tests for cases": "tests:\n- {inputs: {x: 1}, graph: x}",
    "bare list": "- {inputs: {x: 1}, graph: x}",
    "model": "onnx: m.onnx",
    "misspelt model": "onx: m.onnx",
    "no space": "onnx:m.onnx",
    "unfinished": "inputs:",
    "syntax error": "inputs: {x: [1, 2}\ngrahp: x",
    "syntax error and braces": "cases:\n- {name: a, onnx: {{m.onnx}",
    "tab": "inputs:\n\tx: 1\nsubject: {numpy: a.py:f}",
    "utf-16": "onnx: m.onnx".encode("utf-16"),
    "latin-1": "# café\nonnx: m.onnx".encode("latin-1"),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_tools_files_are_passed_over(specs, kind):
    assert is_plainly_not_a_spec(specs.write(OTHERS[kind]))


@pytest.mark.parametrize("kind", SPECS)
def test_a_faulty_spec_is_never_passed_over(specs, kind):
    assert not is_plainly_not_a_spec(specs.write(SPECS[kind]))


def test_models_that_a_spec_names(specs, tmp_path):
    path = specs.write("onnx: a.onnx\ncases:\n- {onnx: sub/../b.onnx, typo: 1}\n- {subject: {onnx: grad.onnx}}")
    assert models_named_by(path) == {tmp_path.resolve() / name for name in ("a.onnx", "b.onnx", "grad.onnx")}
    assert models_named_by(specs.write("onnx: [")) == set()
