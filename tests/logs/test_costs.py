from llmens.logs.views import connect, views_over
from llmens.study.report_data import logged_costs


def test_selected_is_charged_for_the_llm_calls_of_every_rival_but_not_of_subsets():
    connection = connect()
    connection.execute("""
        CREATE TABLE episodes AS FROM (VALUES
            ('selected', 'test', 5), ('llm_ens', 'test', 6), ('llm_ens', 'validate', 7), ('search:llm', 'search', 8)
        ) AS _(method, phase, steps);
        CREATE TABLE labels AS SELECT *, 'llm' AS labeller FROM (VALUES
            ('llm_ens', 'validate', 'a'), ('search:llm', 'search', 'b'), ('llm_ens/2', 'validate', 'c'),
            ('llm_ens', 'test', 'd')
        ) AS _(method, phase, frame)
    """)
    assert logged_costs(connection).to_numpy().tolist() == [["llm_ens", 7, 6, 1, 1], ["selected", 15, 5, 2, 0]]


def test_a_method_is_charged_for_its_variants_and_the_work_that_it_declares_whatever_its_name():
    connection = views_over([])
    connection.execute("""
        CREATE OR REPLACE VIEW episodes AS FROM (VALUES
            ('agent:a', 'sample', 1000), ('agent:a', 'validate', 100), ('gate_of_mine@0.5', 'validate', 10),
            ('gate_of_mine/2', 'validate', 1), ('gate_of_mine', 'test', 5), ('gate', 'test', 5),
            ('search:mine:Tilt', 'test', 5)
        ) AS _(method, phase, steps)
    """)
    costs = logged_costs(connection).set_index("method")["steps_to_choose"]
    assert costs.to_dict() == {"gate": 100, "gate_of_mine": 10, "search:mine:Tilt": 1100}


def test_selected_is_not_charged_for_the_controls_that_learn_after_it():
    connection = views_over([])
    connection.execute("""
        CREATE OR REPLACE VIEW episodes AS FROM (VALUES
            ('gate', 'search', 100), ('trained_longer@0', 'validate', 10), ('selected', 'test', 5)
        ) AS _(method, phase, steps)
    """)
    assert logged_costs(connection)["steps_to_choose"].tolist() == [100]
