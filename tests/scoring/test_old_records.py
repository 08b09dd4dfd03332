import json
from pathlib import Path

import metaderm
from metaderm.leaderboard.boards import make_boards
from metaderm.leaderboard.collect import collect
from metaderm.results.record import FORMAT, read_record


def as_format_1(path):
    content = json.loads(path.read_text()) | {"format": 1, "accuracy_interval": {"groups": 0, "episodes": 0}}
    del content["joint_terms"]
    path.write_text(json.dumps(content))


def test_a_result_scored_the_old_way_opens_and_ranks_but_answers_no_request(tmp_path):
    def run(learner):
        found = metaderm.bench("demo", learner=learner, shots=1, episodes=20, out=tmp_path)
        return next(record for record in found if record.learner == learner)

    first = run("color")
    (path,) = Path(tmp_path, "records").glob("*color*.json")
    as_format_1(path)
    old = read_record(path)
    assert (old.format, old.joint_terms, old.group_terms) == (1, {}, first.group_terms)
    assert [record.format for record in collect([first, old]).records] == [FORMAT]

    methods = [
        record.model_copy(update={"learner": name, "key": name})
        for record, name in ((old, "a"), (first, "b"))
    ]
    (board,) = make_boards(methods)
    gap, p = board.entries[0].minus(board.entries[1])
    assert (gap.value, p) == (0, 1) and gap.high < first.accuracy_interval.groups

    assert run("color").accuracy_interval == first.accuracy_interval
    assert read_record(path).format == FORMAT
