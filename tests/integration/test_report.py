"""`export --format html` in Chromium, and `--format pprof` in Go's pprof."""

import re
import shutil

import pytest
from selenium.webdriver import ActionChains, Keys

import forge
from awkward import ready
from browser import open_browser
from harness import BIN, compile_program, run
from runtimes import CONFIG as CRASHES, crash, sampled, show
from test_redact import has_trace_of

CONFIG = CRASHES + '[scheduler]\nbuffer_per_cpu = "4M"\n'


@pytest.fixture(scope="module")
def chromium():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(chromium, scratch):
    """page(source) opens its report. Nothing may go wrong in it, or be asked of the network."""
    def open_report(source):
        run(BIN / "itracectl", "export", source, "--format", "html", "-o", scratch / "report.html")
        chromium.get(f"file://{scratch}/report.html")
        return chromium

    yield open_report
    assert chromium.get_log("browser") == []
    assert chromium.execute_script("return performance.getEntriesByType('resource')") == []


@pytest.fixture(scope="module")
def planted(daemon):
    return compile_program("planted.cc", daemon.folder / "planted", "-std=c++20")


@pytest.fixture(scope="module")
def stall(daemon):
    program = compile_program("stalls.cc", daemon.folder / "stalls", "-O2")
    with ready(program, "mutex"):
        return daemon.snapshot("--last", "10s", f"exe={program}")


def first_screen(browser):
    return browser.execute_script("""
        return [...document.querySelectorAll("h1, p, td, summary")]
            .filter(part => part.checkVisibility() && part.getBoundingClientRect().bottom < 650)
            .map(part => part.textContent)""")


def text(browser, name):
    return browser.find_element("id", name).get_property("textContent")


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).pause(0.3).perform()


def tab_to(browser, name):
    for _ in range(60):
        ActionChains(browser).send_keys(Keys.TAB).perform()
        if browser.switch_to.active_element.get_attribute("id") == name:
            return
    pytest.fail(f"the keyboard does not reach {name}")


@pytest.mark.parametrize("how", ["null", "throw"])
def test_a_crash_has_its_cause_first_and_none_of_its_memory(daemon, planted, page, scratch, how):
    snapshot, _ = crash(daemon, planted, how, "MARKargs", env={"SECRET": "MARKenvi"})
    browser = page(snapshot["path"])
    screen = first_screen(browser)
    assert screen[0] == show(snapshot).splitlines()[0]
    assert screen[1].startswith({"null": "Null pointer", "throw": "A C++ exception"}[how])
    assert any("toil" in line for line in screen)
    content = (scratch / "report.html").read_bytes()
    for place in "stak heap regs args envi what".split():
        assert not has_trace_of(content, "MARK" + place), place

    counts = sampled(snapshot)
    assert text(browser, "frame") == f"all\n{counts.total()} samples, 100.0%"
    browser.find_element("id", "search").send_keys("TOIL")
    toiling = sum(count for stack, count in counts.items() if "toil" in "".join(stack))
    assert toiling and text(browser, "found").startswith(f"Found in {toiling} samples")


def test_a_stall_has_its_cause_first_and_can_be_followed_by_keyboard(stall, page):
    browser = page(stall["path"])
    assert first_screen(browser)[1] == show(stall).splitlines()[1]
    assert re.match(r"request \d+.* waiting.*; woken by holder \d+\nin .*look_up",
                    text(browser, "wait"))
    whole, all_waits = text(browser, "span"), text(browser, "frame")
    tab_to(browser, "lanes")
    press(browser, "w")
    assert re.match(r"holder \d+.* waiting, until a timer\nin .*slow_backend",
                    text(browser, "wait"))
    press(browser, Keys.ENTER, "+", "+")
    assert text(browser, "span") != whole and text(browser, "frame") != all_waits
    press(browser, "0")
    assert (text(browser, "span"), text(browser, "frame")) == (whole, all_waits)

    tab_to(browser, "only-thread")
    press(browser, " ")
    tab_to(browser, "flame")
    names = []
    for _ in range(12):
        ActionChains(browser).send_keys(Keys.DOWN).perform()
        names.append(text(browser, "frame").splitlines()[0])
    assert names[0] == "stalls" and any("slow_backend" in name for name in names)
    press(browser, "/", "look_up")
    assert text(browser, "found") == "Found in 0, 0.0%"


def test_it_follows_light_and_dark(stall, page):
    browser = page(stall["path"])
    seen = []
    for scheme in "dark", "light":
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {
            "features": [{"name": "prefers-color-scheme", "value": scheme}]})
        browser.execute_async_script("setTimeout(arguments[0], 300)")
        seen.append(browser.execute_script("""
            const copy = new OffscreenCanvas(1, 1).getContext("2d");
            copy.drawImage(document.querySelector("#flame canvas"), -600, -9);
            const pixel = copy.getImageData(0, 0, 1, 1).data;
            const paper = getComputedStyle(document.body).backgroundColor.match(/\\d+/g);
            return [paper[1] > 128, pixel[1] > 160, pixel[3]]"""))
    assert seen == [[False, False, 255], [True, True, 255]]


@pytest.mark.parametrize("name", ["<img src=x onerror=alert(1)>", "\"'><!--<script>\u202e\x1b"])
def test_hostile_names_stay_text(daemon, planted, page, scratch, name):
    (scratch / "<").mkdir()
    program = shutil.copy(planted, scratch / f"</script>{name}")
    run("objcopy", "--strip-debug", f"--redefine-sym=main=</script><b>{name[:8]}", program)
    snapshot, _ = crash(daemon, program, "null")
    browser = page(snapshot["path"])
    assert browser.title == first_screen(browser)[0] == show(snapshot).splitlines()[0]
    assert f"</script><b>{name[:8]}" in first_screen(browser)
    assert browser.execute_script(
        "return [document.scripts.length, document.images.length]") == [3, 0]
    browser.find_element("id", "search").send_keys("</script><b>")
    assert not text(browser, "found").startswith("Found in 0 ")


def test_a_trace_has_its_call_tree(page, scratch):
    program = forge.Program(scratch)
    packets = forge.psb(100, program.again) + program.laps(3)
    browser = page(forge.bundle(scratch / "bundle", program, packets))
    assert "from Intel PT" in text(browser, "calls")
    caller = browser.find_element("xpath", "//details[summary/code[starts-with(., 'outer')]]")
    assert "inner" in caller.text
    caller.find_element("tag name", "summary").send_keys(Keys.ENTER)
    assert "inner" not in caller.text


def pprof(snapshot, scratch, export, *arguments):
    run(BIN / "itracectl", "export", snapshot["path"], "--format", "pprof", *export, "-o",
        scratch / "profile")
    result = run("go", "tool", "pprof", *arguments, scratch / "profile")
    assert result.stderr == ""
    return result.stdout


def test_pprof_has_the_samples_with_their_lines(daemon, planted, scratch):
    snapshot, _ = crash(daemon, planted, "null")
    total = sampled(snapshot).total()
    assert f" of {total} total" in pprof(snapshot, scratch, [], "-top", "-sample_index=samples")
    top = pprof(snapshot, scratch, [], "-top", "-lines", "-cum")
    assert "Type: cpu" in top and re.search(r"toil \S*planted.cc:\d+", top)
    assert float(re.search(r" of ([\d.]+)ms total", top)[1]) == pytest.approx(total / 0.499, 0.01)


def test_pprof_has_the_waits_by_their_length(stall, scratch):
    top = pprof(stall, scratch, ["--off-cpu"], "-top", "-unit=ms", "-tagfocus=thread=request")
    waited = float(re.search(r"waited ([\d.]+) ms in look_up", show(stall))[1])
    assert "Type: delay" in top and "slow_backend" not in top
    assert float(re.search(r"([\d.]+)ms +[\d.]+% +look_up", top)[1]) >= waited - 0.1
