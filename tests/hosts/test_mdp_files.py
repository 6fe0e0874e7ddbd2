"""Maps and reward arrays, as people save them."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from auxtasks import UsageError
from auxtasks_hosts.mdp import MDP, from_map, load_mdp, make_policy, state_values
from auxtasks_hosts.mdp.maps import from_plan


def digest_of(*rows):
    """The MDP of rows in the plain legend, built without the reader."""
    return from_plan(np.array([list(row) for row in rows]), 0, "plan").digest()


def optimal_values(mdp):
    return state_values(mdp, make_policy(mdp, "optimal", 0.9), 0.9)


@st.composite
def walled_maps(draw):
    width = draw(st.integers(1, 5))
    rows = draw(st.lists(st.text("#...GH", min_size=width, max_size=width), min_size=1, max_size=4))
    return ["#" * (width + 2), "#S" + "." * (width - 1) + "#", *(f"#{row}#" for row in rows)]


@given(
    rows=walled_maps(),
    legend=st.tuples(*map(st.sampled_from, ["#XxWw", ".-Ff ", "SsAa"])),
    size_line=st.sampled_from(["", "{0},{1}", "{0} {1}", "{1}x{0}"]),
    indent=st.sampled_from(["", "  ", "\t"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\t\n", "\n\n"]),
)
def test_a_map_reads_alike_in_every_legend_and_spacing(rows, legend, size_line, indent, line_end):
    typed = [row.translate(str.maketrans("#.S", "".join(legend))) for row in rows]
    lines = [size_line.format(len(rows), len(rows[0])), *typed]
    assert from_map("".join(indent + line + line_end for line in lines)).digest() == digest_of(*rows)
    assert from_map(typed).digest() == digest_of(*rows)


@pytest.mark.parametrize(
    ("typed", "rows"),
    [
        ("4,4\nXXXX\nX..X\nX..X\nXXXX", ["####", "#..#", "#..#", "####"]),
        ("a-w\n--g", ["S.#", "..G"]),
        ("S . #\n. . G", ["S.#", "..G"]),
        ("S, ., #\n., ., G", ["S.#", "..G"]),
        ("S\t \t#\n \t \tG", ["S.#", "..G"]),
        ("S…G", ["S...G"]),
        ("S\u00a0G", ["S.G"]),
        ([list("S.#"), list("..G")], ["S.#", "..G"]),
        (["S.#\r\n", "..G\r\n"], ["S.#", "..G"]),
        ("S #\n   \n# G", ["S.#", "...", "#.G"]),
        ("S  \n   \n  G\n", ["S..", "...", "..G"]),
        ("  ###  \n  #S#  \n       \n  #G#  \n", ["###", "#S#", "...", "#G#"]),
        (["    ", " SG "], ["....", ".SG."]),
        ("2,4\n    \n SG ", ["....", ".SG."]),
    ],
)
def test_a_map_means_its_plain_rows(typed, rows):
    assert from_map(typed).digest() == digest_of(*rows)


def test_frozen_lakes_own_map_has_its_values():
    with gymnasium.make("FrozenLake8x8-v1", is_slippery=False) as env:
        drawn = from_map(env.unwrapped.desc).episodic()
        floor = ~drawn.exits
        np.testing.assert_allclose(optimal_values(drawn)[floor], optimal_values(load_mdp(env))[floor])


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("#S#\n#X#", "line 2, column 2: 'X' and '#' would both be wall"),
        ("  S.F", "line 1, column 5: 'F' and '.' would both be floor"),
        ("S..\n   \n..G", "line 2 is a row of spaces"),
        ("S #\n\n# G", "line 2 is blank"),
        ("S  \n G ", "line 1: .* floor or margin"),
        ("S G\n   ", "line 2: .* floor or margin"),
        ("3,3\nS..\n..G", "size as 3 by 3, but has 2 rows of 3"),
        ("3,3\n", "empty"),
        ([], "empty"),
        ([[0, 1], [1, 0]], "'0' is no cell"),
        (7, "text or a list of rows"),
    ],
)
def test_a_doubtful_map_is_refused_with_its_cause(typed, message):
    with pytest.raises(UsageError, match=message):
        from_map(typed)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_named_as_the_cause(encoding, tmp_path):
    (tmp_path / "map.txt").write_text("S.\n.G\n", encoding=encoding)
    with pytest.raises(UsageError, match="not UTF-8"):
        load_mdp(tmp_path / "map.txt")


def test_a_files_name_takes_options_and_may_itself_hold_brackets(tmp_path):
    path = tmp_path / "map (1)"
    path.write_text("S.G")
    assert load_mdp(path).digest() == from_map("S.G").digest()
    assert load_mdp(f"{path}(slip=0.2)").digest() == from_map("S.G", slip=0.2).digest()
    with pytest.raises(UsageError, match="Did you mean 'slip'"):
        load_mdp(f"{path}(slp=0.2)")


def test_pymdptoolboxs_layout_is_read_from_a_file(tmp_path):
    moves = [np.eye(2), [[0.7, 0.3], [0.5, 0.5]], [[1, 0], [1, 0]]]
    np.savez(tmp_path / "m.npz", P=moves, R=[[1, 4, 0], [1, -2, 0]])
    # The best actions are 1 and then 2, so v0 = 4 + 0.9 (0.7 v0 + 0.3 v1) and v1 = 0.9 v0.
    first = 4 / (1 - 0.63 - 0.243)
    assert optimal_values(load_mdp(tmp_path / "m.npz")) == pytest.approx([first, 0.9 * first])


@given(st.integers(2, 4), st.integers(1, 4), st.sampled_from([np.array, sparse.csr_array]))
def test_either_layout_pays_each_state_and_action_its_reward(states, actions, convert):
    paid = np.arange(states * actions).reshape(states, actions)
    moves = np.empty(actions, object)
    moves[:] = [sparse.eye_array(states, format="csr")] * actions
    for table, layout in ((paid, "states_actions"), (paid.T, "actions_states")):
        for stated in (layout,) if states == actions else (layout, None):
            mdp = MDP.from_arrays(moves, convert(table), reward_layout=stated)
            np.testing.assert_array_equal(mdp.reward, paid[mdp.state, mdp.action])


def test_a_square_table_needs_its_layout_unless_it_is_symmetric():
    moves = [np.eye(2)] * 2
    assert MDP.from_arrays(moves, [[0, 1], [1, 3]]).reward.tolist() == [0, 1, 1, 3]
    with pytest.raises(UsageError, match=r"ambiguous.*reward_layout"):
        MDP.from_arrays(moves, [[0, 1], [2, 3]])
    with pytest.raises(UsageError, match="must be 'states_actions' or"):
        MDP.from_arrays(moves, [[0, 1], [2, 3]], reward_layout="rows")
    with pytest.raises(UsageError, match="the other layout"):
        MDP.from_arrays([np.eye(3)] * 2, np.ones((2, 3)), reward_layout="states_actions")


def test_a_layout_may_be_given_in_the_file_or_after_its_name(tmp_path, cli):
    arrays = {"P": [np.eye(2)] * 2, "R": [[0, 1], [2, 3]]}
    np.savez("bare.npz", **arrays)
    np.savez("stated.npz", **arrays, reward_layout="states_actions")
    assert load_mdp("stated.npz").reward.tolist() == [0, 1, 2, 3]
    assert load_mdp("bare.npz(reward_layout=states_actions)").reward.tolist() == [0, 1, 2, 3]
    assert load_mdp("stated.npz(reward_layout='actions_states')").reward.tolist() == [0, 2, 1, 3]
    status, _, error = cli("flow", "--mdp", "bare.npz")
    assert status == 2 and "reward_layout=states_actions" in error
