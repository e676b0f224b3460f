"""The report, in a real browser."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scene_renderer import AWAY, SceneRenderer, ball, basket, hand, make_planar_frame, pick, place, plan

from potvla import Detection, Monitor, RecordingWriter, load_plan
from potvla.cli.main import main
from potvla.plan.file import plan_text
from potvla.plan.vocabulary import Recovery
from potvla.report import page as report_page
from potvla.report.page import Report

MARKUP = "</script><img src=x onerror=alert(1)><!--"


def dropped_twice(name="ball", query="ball", take="take", base=None):
    """A ball is picked up, dropped beside the basket, picked up again and put down just outside it."""
    task = plan({name: query, "basket": "basket"}, pick(name, name=take), place(name, name="put", retries=1))
    stage, lifts = SceneRenderer(), (0.0, 0.04, 0.08, 0.12, 0.14)
    path = [(y, lift, held) for y in (0.2, 0.04) for lift, held in [*((up, True) for up in lifts), *[(0, False)] * 9]]
    items = [(ball(0.5, y, lift, query), held) for y, lift, held in path]
    frames = [stage.render_frame(it, basket(), hands=hand(it, True) if held else AWAY) for it, held in items]
    return task, [replace(frame, T_world_base=np.eye(4) if base is None else base) for frame in frames]


def verified(directory, task, frames):
    writer = RecordingWriter(directory)
    for frame in frames:
        writer.add(frame)
    (directory / "task.yaml").write_text(plan_text(task))
    main(["verify", str(directory / "task.yaml"), str(directory), "--out", str(directory)])
    monitor = Monitor(task)
    return directory / "report.html", [monitor.update(frame) for frame in frames]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return verified(tmp_path_factory.mktemp("run"), *dropped_twice(base=make_planar_frame(2.0, 1.0, yaw=np.pi / 2)))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium to open the report in")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """The test fails if the page complains, opens a dialog or asks for anything but itself."""
    context, problems = browser.new_context(offline=True), []

    def opened(path, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 700})
        page.on("request", lambda it: it.url == path.as_uri() or it.url.startswith("data:") or problems.append(it.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda it: problems.append(str(it)))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert problems == []


def boxes(page, selector):
    """Left, top, right and bottom on the screen."""
    script = "all => all.map(it => it.getBoundingClientRect()).map(it => [it.left, it.top, it.right, it.bottom])"
    return np.array(page.eval_on_selector_all(selector, script))


def test_report_shows_verdict_and_recoveries(run, open_page):
    page, verdicts = open_page(run[0]), run[1]
    assert re.match(r"failed .*ball is \d\d mm outside basket", page.inner_text("h1"))
    assert page.inner_text("#clock") == f"{verdicts[-1].t:.1f} s" and page.is_visible("#ending")
    firsts = [next(v for v in verdicts if v.recovery is expected) for expected in (Recovery.RETRY, Recovery.REPLAN)]
    assert page.locator("#recoveries .badge").all_text_contents() == ["retry", "replan"]
    for index, verdict in enumerate(firsts):
        page.locator("#recoveries button").nth(index).click()
        assert page.inner_text("#clock") == f"{verdict.t:.1f} s" and verdict.detail in page.inner_text("#detail")


def test_scrubber_updates_image_masks_and_values(run, open_page):
    page, verdicts, observation = open_page(run[0]), run[1], set()
    for index in (0, 4, 20):
        page.locator("#scrubber").fill(str(index))
        verdict = verdicts[index]
        observation.add(page.get_attribute("#head", "src"))
        assert page.inner_text("#subtask") == verdict.subtask
        shown = page.locator(".readout").all_text_contents()
        assert all(any(f"{r.value:.3f}" in text for text in shown) for r in verdict.readings if r.value)
        picture = boxes(page, "#head")[0]
        corner, size = np.tile(picture[:2], 2), np.tile(picture[2:] - picture[:2], 2)
        mask, box = ((boxes(page, f"#{it} path[stroke='#ffd60a']")[0] - corner) / size for it in ("masks", "boxes"))
        assert mask == pytest.approx(verdict.objects["ball"].image_box, abs=0.02)
        assert box == pytest.approx(mask, abs=0.06)
    assert len(observation) == 3


def test_top_view_frame_and_scale(run, open_page):
    page = open_page(run[0])
    page.locator("#scrubber").fill("0")
    (the_ball, the_basket), ruler = boxes(page, "#above rect"), boxes(page, "#above path.ruler")[0]
    per_metre = (ruler[2] - ruler[0]) / (int(page.text_content("#above text.ruler").removesuffix(" cm")) / 100)
    apart = (the_ball - the_basket).reshape(2, 2).mean(axis=0) / per_metre
    # The ball is 30 cm to the robot's left of the basket, and the robot faces the page's left.
    assert apart == pytest.approx((0, 0.3), abs=0.02)


def test_keyboard_navigation(run, open_page):
    page, last = open_page(run[0]), len(run[1]) - 1
    change = next(index for index, verdict in enumerate(run[1]) if verdict.subtask == "put")
    for _ in range(5):
        page.keyboard.press("Tab")
    for key, index in (("ArrowLeft", last - 1), ("Home", 0), ("]", change), ("ArrowRight", change + 1), ("[", change)):
        page.keyboard.press(key)
        assert page.input_value("#scrubber") == str(index)
    page.keyboard.press("Space")
    page.locator("#clock", has_not_text=f"{run[1][change].t:.1f} s").wait_for()
    page.keyboard.press("End")
    assert page.inner_text("#play") == "Play" and page.input_value("#scrubber") == str(last)


def test_markup_is_escaped_on_narrow_screen(tmp_path, open_page):
    task, frames = dropped_twice(name=MARKUP, query=MARKUP, take=MARKUP)
    page = open_page(verified(tmp_path, task.model_copy(update={"instruction": MARKUP}), frames)[0], width=360)
    for part in ("h1", "header p", "#ending", "#recoveries", "#events", "#predicates", "#boxes", "#masks", "#above"):
        assert MARKUP in page.text_content(part), part
    page.click("#editor summary")
    assert MARKUP in page.text_content("#editor-objects")
    assert page.locator("img").count() == 3
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert boxes(page, "#head, #above, .lane")[:, 2].min() > 330


def test_minimal_single_frame_report(tmp_path, open_page):
    task, frame = plan({"ball": "ball"}, pick()), SceneRenderer().render_frame(odometry=False, segmented=False)
    report = Report(task)
    report.add_frame(frame, replace(Monitor(task).update(frame), subtask="after a replan"))
    (tmp_path / "report.html").write_text(report.render_html("uncertain", "", True, [(9.0, MARKUP)]))
    page = open_page(tmp_path / "report.html")
    for button in ("#play", "#next", "#back", "#close-up"):
        page.click(button)
    assert page.inner_text("#subtask") == "after a replan" and MARKUP in page.text_content("#events")


def test_decimation_keeps_every_recovery(run, monkeypatch):
    """At a fiftieth of the real budget. benchmarks/cli_latency.py measures ten minutes against the real one."""
    monkeypatch.setattr(report_page, "_MB", 20_000)
    task, frames = dropped_twice()
    report, quiet = Report(task), run[1][0]
    for index in range(3000):
        recovery = Recovery.RETRY if index % 50 == 7 else Recovery.CONTINUE
        report.add_frame(frames[0], replace(quiet, t=index / 5, recovery=recovery))
    text = report.render_html("failed", "")
    data = {name: json.loads(it) for name, it in re.findall(r'id="(\w+)" type="application/json">(.*)</script>', text)}
    assert len(text) < 20 * 20_000
    assert sum("retry" in change for change in data["run"]["changes"]) == 60
    for kept in ([item["index"] for item in data[name]] for name in ("moments", "pictures")):
        assert (kept[0], kept[-1]) == (0, 2999) and np.diff(kept).max() <= 256


def test_report_shows_each_camera_and_warnings(tmp_path, open_page):
    task, frames = dropped_twice()
    stage = SceneRenderer()
    wrist = [replace(stage.render_frame(basket(), hands=AWAY), t=frame.t, camera_id=MARKUP) for frame in frames[:4]]
    merged = [frame for pair in zip(frames[:4], wrist, strict=True) for frame in pair]
    merged[2] = replace(merged[2], fault="joint overheated")
    page = open_page(verified(tmp_path, task, merged)[0])
    assert MARKUP in page.locator(".camera figcaption").nth(1).text_content()
    assert page.get_attribute("#head", "src") != page.get_attribute("#head1", "src")
    assert page.locator("#masks path").count() == 2 and page.locator("#masks1 path").count() == 1
    assert "joint overheated" in page.inner_text(".warning")


def test_report_shows_rejected_mask_with_reason(tmp_path, open_page):
    task, frames = dropped_twice()
    for index in (2, 3):
        others = [detection for detection in frames[index].detections if detection.query != "ball"]
        whole_image = Detection("Ball", np.ones(frames[index].depth.shape, bool))
        frames[index] = replace(frames[index], detections=[*others, whole_image])
    path, verdicts = verified(tmp_path, task, frames)
    page, reason = open_page(path), verdicts[2].objects["ball"].rejection
    assert "covering 100% of the image" in reason
    assert page.locator("#masks .rejected").count() == 0 and page.inner_text("#rejections") == ""
    (entry,) = page.locator("#rejection-log button").all()
    assert f"ball: {reason} (until {verdicts[3].t:.1f} s)" in entry.inner_text()
    entry.click()
    assert page.input_value("#scrubber") == "2" and page.inner_text("#rejections") == f"ball: {reason}"
    assert boxes(page, "#masks .rejected")[0] == pytest.approx(boxes(page, "#head")[0], abs=4)
    assert page.locator("#masks path").count() == 2


def test_rejection_list_is_bounded(run):
    task, frames = dropped_twice()
    report, verdict = Report(task), run[1][0]
    rejected = replace(verdict, objects={"ball": replace(verdict.objects["ball"], rejection="too large")})
    for index in range(420):
        report.add_frame(frames[0], replace(rejected if index % 2 else verdict, t=index))
    assert "10 later rejections are not listed" in report.render_html("failed", "")


@pytest.mark.parametrize("width", [1280, 360])
def test_box_editor_writes_loadable_objects(tmp_path, open_page, width):
    names = ["ball", "no", f"{MARKUP}: {{\x85\u2028'\"#é"]
    task = plan({name: name for name in names}, pick())
    soft = task.objects["no"].model_copy(update={"soft": True, "box": (1, 2, 3, 4)})
    task = task.model_copy(update={"objects": task.objects | {"no": soft}})
    frame = SceneRenderer().render_frame(basket(), segmented=False)
    page = open_page(verified(tmp_path, task, [frame])[0], width)
    page.click("a[href='#editor']")
    page.locator("#editor-canvas").scroll_into_view_if_needed()
    image, size = boxes(page, "#editor-image")[0], np.array([frame.camera.width, frame.camera.height])
    assert page.eval_on_selector("#editor-image", "it => it.naturalWidth") == size[0]

    def drag_mouse(*pixels):
        start, end = (image[:2] + np.array(pixels) / size * (image[2:] - image[:2]))[[0, -1]].tolist()
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=2)
        page.mouse.up()

    drag_mouse((90, 80), (-3, 30))  # It ends outside the image. The next object without a box is then selected.
    drag_mouse((70.5, 60.5))
    page.get_by_label("no: right").fill("30")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#editor-copy")
    page.get_by_text("Copied.", exact=True).wait_for()
    text = page.evaluate("navigator.clipboard.readText()")
    (tmp_path / "new.yaml").write_text(
        f"task_id: new\n{text}subtasks: [{{name: a, type: pick, roles: {{target: ball}}}}]"
    )
    objects = load_plan(tmp_path / "new.yaml").objects
    assert [(name, spec.query) for name, spec in objects.items()] == [(name, name) for name in names]
    assert objects["ball"].box == pytest.approx((0, 30, 90, 80), abs=1)
    assert objects["no"].box == (1, 2, 30, 4) and objects["no"].soft
    assert objects[names[2]].point == pytest.approx((70, 60), abs=1)
    page.get_by_label("no: right").fill("0")
    page.get_by_label("Clear ball").click()
    assert "box:" not in page.input_value("#editor-text")
    assert page.evaluate("document.documentElement.scrollWidth") == width
