from llmens.logs.views import connect, sql_file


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
    assert connection.sql(sql_file("costs")).fetchall() == [("llm_ens", 7, 6, 1, 1), ("selected", 15, 5, 2, 0)]
