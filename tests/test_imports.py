"""The imports between files, those inside functions and those for type checking included."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other():
    graph = grimp.build_graph("llmens", "llmens_flows", "llmens_tasks", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "llmens.api" in TopologicalSorter(imports).static_order()  # a `CycleError` names the files
