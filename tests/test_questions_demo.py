"""Questions on a store that holds several runs and a machine."""

from samples import answers


def test_the_machines_nodes_are_not_only_those_that_were_traced(demo_store):
    assert answers(demo_store, "how many nodes are there") == [(8,)]
    assert answers(demo_store, "how many nodes were there on 2026-03-03") == [(8,)]
    assert answers(demo_store, "SELECT count(DISTINCT node) GROUP BY rack") == [("r1", 4), ("r2", 4)]
    assert answers(demo_store, "how many nodes did run stencil use") == [(2,)]


def test_a_rest_of_no_time_has_no_row(demo_store):
    rows = answers(demo_store, "SELECT sum(duration), sum(energy) WHERE run = 'stencil' GROUP BY phase")
    assert [row[0] for row in rows] == ["halo", "reduce", "setup", "solve", "write"]
