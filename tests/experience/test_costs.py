from llmens.experience.views import connect
from llmens.stages.report import costs_of


def test_every_step_and_llm_call_is_counted_once_under_its_method():
    connection = connect()
    connection.execute("""
        CREATE VIEW spending AS FROM (VALUES
            (NULL, 'check', 3), ('agent:a', 'sample', 1000), ('agent:b@x', 'sample', 100), ('gate@0.5', 'validate', 10),
            ('gate/2', 'validate', 1), ('llm_ens', 'test', 5)
        ) AS _(method, phase, steps);
        CREATE VIEW labels AS FROM (VALUES
            ('llm_ens', 'test', 'a', 'llm'), ('llm_ens', 'test', 'a', 'llm'), ('llm_ens', 'test', 'b', 'rules')
        ) AS _(method, phase, frame, labeller)
    """)
    assert costs_of(connection, "spending", {"student": 40, "tree": 0}).to_numpy().tolist() == [
        ["", "check", 3, 0],
        ["agent:*", "sample", 1100, 0],
        ["gate", "validate", 11, 0],
        ["llm_ens", "test", 5, 1],
        ["labeller student", "label", 0, 40],
    ]
