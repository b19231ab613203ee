from tests.layer.rig import HOMES, finish, other


@HOMES
def test_an_invalid_call_gets_the_drivers_own_error(workshop, home):
    alone = finish([workshop.program("invalid", "address"), home.name], workshop.environment())
    ran = workshop.run("invalid", home.name, flags=["--policy", f"fixed:all:{other(home).device}"])
    assert ran.output.splitlines() == alone.stdout.splitlines()
    assert ran.errors == alone.stderr
    assert ran.output.count(" -") > 60
    assert ran.moved > 60
