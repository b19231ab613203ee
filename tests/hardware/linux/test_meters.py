import ctypes
import math
import threading
import time

import pytest

from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import ClmapWarning, InputError
from clmap.hardware.description import load_description
from clmap.hardware.linux import meters, sampler
from tests import drivers
from tests.engine.rig import device_id
from tests.hardware import trees

CONFIG = Configuration("all", None, "cpu")
PERIOD_S, SPAN_S = 0.8, 1.6
RANGE_UJ = 6_000_000


def wave_w(t_s):
    """Two swells on a ramp."""
    return 0.5 + t_s / 2 + 4 * (1 - math.cos(2 * math.pi * t_s / PERIOD_S))


def wave_j(t_s):
    return 4.5 * t_s + t_s**2 / 4 - 2 * PERIOD_S / math.pi * math.sin(2 * math.pi * t_s / PERIOD_S)


def span(seconds):
    start_s = time.perf_counter()
    time.sleep(seconds)
    return start_s, time.perf_counter()


def show(platform, file, value):
    """Has the platform's meter read `value` in `file`."""
    with file.open("r+b", buffering=0) as stream:
        stream.write(f"{value}\n".encode())
        stream.truncate()
    platform.metered_watts(0, math.inf, under_load=False)


def start_live(platform):
    """Starts metering a steady stand-in, which flickers once as a real sensor would."""
    platform.start_metering()
    file = platform.pricing.metering.meters[0].path
    steady = file.read_text().strip()
    show(platform, file, float(steady) * 2)
    show(platform, file, steady)


def mean_power(platform, seconds=0.2, config=CONFIG):
    start_s, end_s = span(seconds)
    priced = platform.energy(config, start_s, end_s)
    return priced and (pytest.approx(priced[0] / (end_s - start_s)), priced[1])


# The builder, the file that is driven, its content, and the watts of the other rails.
WAVEFORMS = {
    "vendor": (trees.vendor_sensors, "bus/i2c/drivers/INA231/3-0040/sensor_W", wave_w, 1.0),
    "hwmon": (trees.hwmon_sensors, "class/hwmon/hwmon4/power1_input", lambda t: round(1e6 * wave_w(t)), 1.0),
    "rapl": (
        lambda root: trees.rapl(root, range_uj=RANGE_UJ),
        "class/powercap/intel-rapl:0/energy_uj",
        lambda t: round(1e6 * wave_j(t)) % RANGE_UJ,
        0.0,
    ),
    "battery": (
        trees.battery,
        "class/power_supply/BAT0/current_now",
        lambda t: -round(1e6 * wave_w(t) / 12),
        0.0,
    ),
}


@pytest.mark.parametrize("kind", WAVEFORMS)
def test_a_known_waveform_integrates_to_within_two_percent(root, host, now_s, kind):
    build, file, content, others_w = WAVEFORMS[kind]
    build(root)
    platform, zero_s = host(), now_s[0]
    (root / file).write_text(f"{content(0.0)}\n")
    platform.start_metering()
    while now_s[0] < zero_s + SPAN_S + 0.2:
        now_s[0] += platform.pricing.metering._sampler._interval_s
        show(platform, root / file, content(now_s[0] - zero_s))
    start_s, end_s = zero_s + 0.13, zero_s + SPAN_S - 0.17
    joules, source = platform.energy(CONFIG, start_s, end_s)
    expected = wave_j(end_s - zero_s) - wave_j(start_s - zero_s) + others_w * (end_s - start_s)
    print(f"{kind}: error {joules / expected - 1:+.2%}")
    assert joules == pytest.approx(expected, rel=0.02)
    assert source is (
        Source.MEASURED if end_s - start_s > platform.shortest_measurable_s else Source.ESTIMATED
    )
    assert platform.watts(CONFIG) == pytest.approx(joules / (end_s - start_s))


def test_rails_are_named_by_address(root):
    for build in (trees.hwmon_sensors, lambda root: trees.vendor_sensors(root, enabled=True)):
        best = meters.find_meters(build(root))[0]
        watts = {meter.name: meter.read() for meter in best}
        assert watts == pytest.approx({"big": 2.0, "memory": 0.25, "gpu": 0.5, "little": 0.25})
    assert best[0].period_s == pytest.approx(0.263808)


def test_rapl_counts_each_joule_once_and_knows_a_reset_from_a_wrap(root):
    ((package,),) = meters.find_meters(trees.rapl(root, range_uj=262_000_000_000))
    assert package.name == "package-0"
    assert package.joules(261_999_000_000, 500_000, 1.0) == pytest.approx(1.5)
    assert package.joules(2_000_000, 500_000, 1.0) is None


def test_a_short_launch_is_estimated_and_a_long_one_measured(root, host, no_stalls):
    trees.hwmon_sensors(root, interval_ms=50)
    platform = host()
    start_live(platform)
    start_s, end_s = span(0.25)
    assert platform.energy(CONFIG, start_s, start_s + 0.01) == (pytest.approx(0.03), Source.ESTIMATED)
    assert platform.energy(CONFIG, end_s - 0.25, end_s) == (pytest.approx(0.75), Source.MEASURED)
    assert platform.energy(CONFIG, start_s - 10, end_s)[1] is Source.ESTIMATED
    assert platform.energy(CONFIG, start_s - 10, start_s - 9)[1] is Source.ESTIMATED


def test_sensors_that_we_switched_on_are_switched_off(root, host, no_stalls):
    trees.put(trees.vendor_sensor(trees.vendor_sensors(root, period_us=10000), 0x41), enable=1)
    before, platform, threads = trees.snapshot(root), host(), threading.enumerate()
    start_live(platform)
    assert mean_power(platform) == (3.0, Source.MEASURED)
    assert threading.enumerate() == threads
    platform.close()
    assert trees.snapshot(root) == before


def spoil_rail(root, **files):
    trees.put(trees.vendor_sensor(trees.vendor_sensors(root, enabled=True), 0x44), **files)
    return trees.vendor_sensor(root, 0x44)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda root: None, "no energy sensor"),
        (lambda root: trees.put(root / "bus/i2c/drivers/INA231", bind=""), "no energy sensor"),
        (lambda root: (spoil_rail(root, enable=0) / "enable").chmod(0o444), "gpu: it is off"),
        (lambda root: (spoil_rail(root) / "sensor_W").unlink(), "is missing"),
        (lambda root: (spoil_rail(root) / "sensor_W").chmod(0o200), "no permission"),
        (lambda root: spoil_rail(root, sensor_W="nan"), "no reading"),
        (
            lambda root: trees.vendor_sensors(root, dict.fromkeys(trees.XU3_WATTS, 0), enabled=True),
            "no reading",
        ),
        (lambda root: trees.hwmon_sensors(root, dict.fromkeys(trees.XU3_WATTS, 0)), "reads 0"),
        (lambda root: trees.hwmon_sensors(root, dict.fromkeys(trees.XU3_WATTS, 0.01)), "reads 0.04 W"),
        (lambda root: trees.battery(root, status="Charging"), "not supplying"),
        (lambda root: trees.battery(root, current_now=0), "no reading"),
        (lambda root: trees.battery(root, scope="Device"), "no energy sensor"),
    ],
)
def test_a_missing_or_disabled_sensor_is_never_zero_joules(root, host, build, reason):
    build(root)
    platform = host()
    platform.start_metering()
    assert (platform.can_price_energy, mean_power(platform, 0.01), platform.watts(CONFIG)) == (
        False,
        None,
        None,
    )
    assert reason in platform.energy_gap
    assert "power model" in platform.energy_gap


def test_a_counter_that_stands_still_is_not_zero_joules(root, host):
    trees.rapl(root)
    platform = host()
    platform.start_metering()
    assert mean_power(platform, 0.05) is None


def test_a_sensor_that_falls_silent_is_no_longer_measured(root, host, no_stalls):
    trees.hwmon_sensors(root, interval_ms=10)
    platform = host()
    start_live(platform)
    assert mean_power(platform) == (3.0, Source.MEASURED)
    (root / "class/hwmon/hwmon1/power1_input").unlink()
    with pytest.warns(ClmapWarning, match="'little' has stopped giving readings"):
        assert mean_power(platform) == (3.0, Source.ESTIMATED)


def test_a_launch_that_starves_the_sampler_is_not_measured(root, host):
    trees.hwmon_sensors(root, interval_ms=10)
    platform = host()
    start_live(platform)
    start_s = time.perf_counter()
    ctypes.PyDLL(None).usleep(700_000)  # Holds the GIL.
    priced = platform.energy(CONFIG, start_s, time.perf_counter())
    assert priced is None or priced[1] is Source.ESTIMATED


def test_absent_rails_are_named(root, host):
    trees.hwmon_sensors(root, {0x40: 2.0, 0x45: 0.5})
    with pytest.warns(ClmapWarning, match="memory, gpu"):
        host().start_metering()


def test_old_samples_are_thinned_without_losing_energy(root, monkeypatch):
    monkeypatch.setattr(sampler, "_MAX_SAMPLES", 16)
    record = sampler.MeterSampler(meters.find_meters(trees.hwmon_sensors(root))[0])
    record.sample()
    start_s = time.perf_counter()
    for _ in range(200):
        record.sample()
    reading = record.between(start_s, time.perf_counter())
    assert (reading.watts, reading.coverage) == pytest.approx((3.0, 1.0))
    assert len(record._times) <= 16


def test_with_no_meter_a_platform_file_estimates(root, host):
    device = drivers.pocl()
    trees.two_clusters(root)
    platform = host("host:odroid-xu3")
    config = Configuration("little", 800, device_id(device))
    watts = load_description("odroid-xu3").watts(Configuration("little", 800, "cpu"))
    assert platform.can_price_energy
    assert platform.energy(config, 5.0, 7.0) == (pytest.approx(2 * watts), Source.ESTIMATED)


def test_a_missing_platform_file_is_bad_input(host, tmp_path):
    with pytest.raises((InputError, FileNotFoundError), match=r"none\.toml"):
        host(f"host:{tmp_path}/none.toml")


def test_temperature_is_the_processors_hottest_zone(root, host):
    assert host().temperature_c() is None
    for number, (kind, temp) in enumerate(
        [("cpu0-thermal", 51000), ("cpu1-thermal", 63500), ("nvme", 70000)]
    ):
        trees.put(root / f"class/thermal/thermal_zone{number}", type=kind, temp=temp)
    assert host().temperature_c() == 63.5
