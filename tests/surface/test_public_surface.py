from surface.listing import present_lines, released_lines


def test_nothing_that_was_released_has_gone():
    gone = released_lines() - present_lines()
    assert not gone, "users rely on these:\n" + "\n".join(sorted(gone))
