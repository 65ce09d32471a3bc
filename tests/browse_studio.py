"""Uses a running studio as a person would: browse_studio.py BROWSER ADDRESS SCENE, in the studio's folder."""

import base64
import re
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

# Strokes, in hundredths of the pad.
SEVEN = [(28, 25), (50, 25), (72, 25), (60, 50), (46, 80)]
ONE_AND_SEVEN = [[(22, 30), (22, 50), (22, 70)], [(50, 30), (65, 30), (80, 30), (70, 50), (62, 70)]]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def go(page, screen):
    page.get_by_role("link", name=screen, exact=True).click()
    expect(page.get_by_role("region", name=screen)).to_be_visible()


def on_pad(page, stroke):
    page.locator("#pad").scroll_into_view_if_needed()
    box = page.locator("#pad").bounding_box()
    return [(box["x"] + x * box["width"] / 100, box["y"] + y * box["height"] / 100) for x, y in stroke]


def draw(page, *strokes):
    button(page, "Clear").click()
    expect(page.locator("#draw-empty")).to_be_visible()
    for first, *rest in (on_pad(page, stroke) for stroke in strokes):
        page.mouse.move(*first)
        page.mouse.down()
        for point in rest:
            page.mouse.move(*point, steps=3)
        page.mouse.up()


def draw_with_a_finger(page, stroke):
    device = page.context.new_cdp_session(page)
    for nth, (x, y) in enumerate(on_pad(page, stroke)):
        event = {"type": "touchMove" if nth else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        device.send("Input.dispatchTouchEvent", event)
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 900})


def drawing_and_teaching(page):
    answer = page.locator("#answer strong")
    expect(page.locator("#model")).to_contain_text("run 1")
    draw(page, SEVEN)
    expect(answer).to_have_text("7")
    expect(page.locator("#probabilities li")).to_have_count(10)
    expect(page.locator("#seen img")).to_have_count(2)
    expect(page.locator("#activity")).to_contain_text("Dense: ")
    fits_a_phone(page)
    photo = page.locator("#pad").screenshot()

    page.locator("#pad").focus()
    for key in ["Delete", "Space", *["ArrowDown"] * 10, "Space"]:
        page.keyboard.press(key)
    expect(answer).to_have_text("1")
    button(page, "Clear").click()
    draw_with_a_finger(page, SEVEN)
    expect(answer).to_have_text("7")

    draw(page, *ONE_AND_SEVEN)
    expect(page.locator("#digits figcaption")).to_have_text([re.compile("^1 "), re.compile("^7 ")])
    expect(answer).to_have_text("1")
    page.locator("#digits figure button").nth(1).click()
    expect(answer).to_have_text("7")
    expect(page.locator("#question")).to_have_text("Wrong? Digit 2 of row 1, read as 7, is")
    rows = page.locator("#digits code")
    expect(rows).to_have_text(["17"])

    page.set_input_files("#photo", {"name": "<b>.txt", "mimeType": "text/plain", "buffer": b"text"})
    expect(page.locator("#draw-problem")).to_contain_text("<b>.txt is not a PNG")
    expect(rows).to_have_text(["17"])
    two = [{"name": name, "mimeType": "image/png", "buffer": photo} for name in ["a.png", "b.png"]]
    page.set_input_files("#photo", two)
    expect(rows).to_have_text(["7", "7"])
    page.locator("#pad").click()
    expect(page.locator("#digits h2")).to_have_count(0)
    page.locator("#take-back").click()
    expect(rows).to_have_text(["7", "7"])
    page.locator("#take-back").click()
    expect(rows).to_have_text(["17"])

    # An answer that comes after the pad was cleared is dropped.
    release = hold(page, "read")
    with page.expect_request("**/read?*"):
        page.set_input_files("#photo", two[0])
    button(page, "Clear").click()
    with page.expect_response("**/read?*"):
        release()
    page.wait_for_timeout(300)
    expect(rows).to_have_count(0)

    carrying = (
        "bytes => { const all = new DataTransfer(); all.items.add(new File([bytes], 'a.png')); return all; }"
    )
    carried = page.evaluate_handle(
        carrying, page.evaluate_handle("bytes => new Uint8Array(bytes)", list(photo))
    )
    page.dispatch_event("#pad", "drop", {"dataTransfer": carried})
    expect(page.locator("#draw-problem")).to_be_hidden()
    expect(answer).to_be_visible()
    expect(answer).to_have_text("7")

    page.select_option("#truth", "4")
    button(page, "Add to my drawings").click()
    expect(page.locator("#added")).to_contain_text("reports/drawings/4/")
    go(page, "Teach")
    expect(page.locator("#drawings .wrong")).to_contain_text("read as 7")
    button(page, "Fine-tune").click()
    watch = page.locator("#teach-watch")
    expect(watch.get_by_role("status")).to_contain_text("has finished")
    expect(watch.locator(".figures strong")).to_have_text(
        ["0 of 1 → 1 of 1", re.compile(r"^9\d\.\d\d% → 9\d")]
    )
    expect(watch.get_by_alt_text("On the test set")).to_be_visible()
    fits_a_phone(page)
    expect(page.locator("#model")).to_have_value("studio:2")
    go(page, "Draw")
    expect(answer).to_have_text("4")
    go(page, "Teach")

    # A ruined model is called that, and is not chosen. The one before it is kept, with its accuracy.
    page.fill("#lesson [name=lr]", "0.5")
    page.fill("#lesson [name=epochs]", "1")
    button(page, "Fine-tune").click()
    expect(watch.get_by_role("status")).to_contain_text("Run 3, 784-256-10, has finished")
    expect(watch.get_by_role("alert")).to_contain_text("has harmed the model")
    expect(page.locator("#model")).to_have_value("studio:2")
    expect(page.locator("#model option[value^=folder]")).to_have_text([re.compile(r"\(9\d\.\d\d%\)")] * 2)
    first_choice = page.request.get(page.url.replace("/?", "/api/studio?").split("#")[0]).json()["model"]
    assert first_choice == "studio:1"
    page.get_by_role("button", name="Delete").click()
    expect(button(page, "Fine-tune")).to_be_disabled()
    assert not list(Path("reports/drawings").glob("[0-9]"))
    button(page, "Undo").click()
    expect(page.locator("#drawings figure")).to_have_count(1)

    (drawing,) = Path("reports/drawings/4").iterdir()
    shutil.copy(drawing, drawing.with_name("copy.png"))
    go(page, "Draw")
    go(page, "Teach")
    expect(page.locator("#drawings figure")).to_have_count(2)
    page.get_by_role("button", name="Delete").first.dblclick(delay=200)
    expect(page.locator("#deleted")).to_be_visible()
    assert len(list(drawing.parent.iterdir())) == 1


def start(page, **flags):
    for flag, value in flags.items():
        page.fill(f"#settings [name={flag}]", value)
    button(page, "Train").click()


def hold(page, path):
    """Holds back the requests for a path until the returned function is called."""
    held = []
    page.route(f"**/{path}?*", lambda route: held.append(route))

    def release():
        count = len(held)
        for route in held:
            route.continue_()
        page.unroute(f"**/{path}?*")
        return count

    return release


def comparing_runs(page):
    def until_chart(holds):
        """The SVG of the loss, as soon as it meets a condition."""
        for _ in range(600):
            chart = base64.b64decode(
                watch.get_by_alt_text("Loss").get_attribute("src").split(",")[1]
            ).decode()
            if holds(" ".join(re.sub("<[^>]*>", "", chart).split())):
                return chart
            page.wait_for_timeout(100)
        raise AssertionError(chart)

    go(page, "Train")
    watch, problem = page.locator("#train-watch"), page.locator("#train-problem")
    status, field = watch.get_by_role("status"), lambda flag: page.locator(f"#settings [name={flag}]")
    page.uncheck("#eager")
    page.select_option("[name=backend]", "cpu")

    expect(field("hidden")).to_have_attribute("placeholder", "1024,512")
    field("lr").fill("0.05")
    field("lr").blur()
    page.select_option("[name=optimizer]", "sgd")
    expect(field("lr")).to_have_value("0.05")
    expect(field("lr")).to_have_attribute("placeholder", "0.1")
    expect(field("weight-decay")).to_have_value("0.0001")
    start(page, hidden="twelve")
    expect(problem).to_be_visible()
    field("hidden").fill("12")
    expect(problem).to_be_hidden()

    start(page, lr="1e30")
    expect(status).to_contain_text("Run 2, 36-12-4, has failed")
    start(page, lr="0.05", dropout="0.125", seed="12345")
    expect(status).to_have_text("Run 3, 36-12-4, has finished.")
    differences = watch.locator("tbody tr td").nth(1).inner_text()
    chart = until_chart(lambda text: f"run 3, validation {differences}" in text)
    expect(page.get_by_label("Show run 2 in the charts")).not_to_be_checked()
    assert "run 1" in chart and "run 2" not in chart
    page.get_by_label("Show run 1 in the charts").click()
    alone = until_chart(lambda text: "run 1" not in text)
    blue, green = "#0072B2", "#009E73"
    assert blue in chart and green in chart and blue not in alone and green in alone

    release = hold(page, "keep")
    button(page, "Keep this run").click()
    expect(button(page, "Keeping…")).to_be_disabled()
    page.wait_for_timeout(200)
    release()
    expect(watch).to_contain_text("Kept in")

    start(page, epochs="100000")
    expect(status).to_contain_text("has taken")
    page.reload()
    expect(field("epochs")).to_have_value("100000")
    expect(status).to_have_text(re.compile(r"steps\.$"))

    def stopping(route):
        runs = route.fetch().json()
        route.fulfill(json=[*runs[:-1], {**runs[-1], "is_stopping": True}])

    page.route("**/board?*", stopping)
    expect(button(page, "Stopping…")).to_be_disabled()
    page.unroute_all(behavior="ignoreErrors")

    # On a phone, the result and the errors stay in view while a field far below them is edited.
    page.set_viewport_size({"width": 360, "height": 740})
    page.check("#eager")
    field("epochs").fill("1")
    field("epochs").blur()
    expect(page.locator("#settings .brief")).to_contain_text("Run 5: ")
    field("seed").fill("minus")
    field("seed").scroll_into_view_if_needed()
    field("seed").blur()
    for shown in [problem, page.locator("#settings .brief"), field("seed")]:
        expect(shown).to_be_in_viewport()


def training(page):
    go(page, "Train")
    watch = page.locator("#train-watch")
    status = watch.get_by_role("status")
    page.uncheck("#eager")
    page.select_option("[name=backend]", "cpu")
    start(page, hidden="twelve")
    expect(page.locator("#train-problem")).to_contain_text("give the widths")
    start(page, hidden="12", epochs="6")
    expect(status).to_have_text("Run 2, 36-12-4, has finished.")
    expect(watch.locator("code")).to_contain_text(re.compile("^mnist-gpu train .*--epochs 6 --hidden 12"))
    expect(watch.locator(".chart img")).to_have_count(3)
    expect(watch.locator("tbody tr")).to_have_count(2)
    expect(page.locator("#model")).to_have_value("studio:2")
    expect(watch).to_contain_text("After step")
    trained = watch.get_by_alt_text("neuron 0").get_attribute("src")
    watch.get_by_role("slider").press("Home")
    expect(watch).to_contain_text("Untrained")
    assert watch.get_by_alt_text("neuron 0").get_attribute("src") != trained
    fits_a_phone(page)
    button(page, "Keep this run").click()
    expect(watch).to_contain_text("Kept in reports/runs/")
    (kept,) = Path("reports/runs").glob("*/summary.json")
    go(page, "Inspect")
    expect(page.locator("#runs [aria-current]")).to_contain_text(kept.parent.name)
    expect(page.locator("#runs")).not_to_contain_text("run 2")
    go(page, "Train")

    page.check("#eager")
    page.get_by_label("dropout, as a slider").press("ArrowRight")
    expect(status).to_have_text("Run 3, 36-12-4, has finished.")
    expect(watch.locator("code")).to_contain_text("--dropout 0.1")
    page.uncheck("#eager")
    start(page, lr="1e30")
    expect(watch.get_by_role("alert")).to_contain_text("diverged")

    other = page.context.new_page()
    other.goto(page.url)
    other.uncheck("#eager")
    start(other, epochs="100000")
    expect(other.locator("#train-watch").get_by_role("status")).to_contain_text("has taken")
    start(page, lr="0.01")
    expect(page.locator("#train-problem")).to_contain_text("from another tab")
    button(page, "run 5").click()
    other.goto("about:blank")
    expect(status).to_contain_text("The tab that started it was closed")
    button(page, "Stop").click()
    expect(status).to_contain_text("was stopped")
    expect(page.locator("#train-problem")).to_be_hidden()
    for number in [6, 7, 8]:
        start(page, epochs="1")
        expect(status).to_have_text(f"Run {number}, 36-12-4, has finished.")
    start(page)
    expect(status).to_have_text("Run 9, 36-12-4, has finished.")
    page.once("dialog", lambda question: question.dismiss())
    start(page)
    expect(page.locator("#train-problem")).to_contain_text("Nothing was started")
    page.once("dialog", lambda question: question.accept())
    start(page)
    expect(status).to_have_text("Run 10, 36-12-4, has finished.")
    page.route("**/api/*", lambda route: route.abort())
    expect(page.locator("#offline")).to_be_visible()


def browsing_samples(page):
    go(page, "Inspect")
    expect(page.locator("#runs tbody button")).to_have_text(["a-newer", "z-older"])
    page.locator(".matrix button").first.click()
    samples = page.locator(".rest figure")
    expect(samples.first).to_be_visible()
    first_page, release = samples.count(), hold(page, "samples")
    button(page, "Show more").dblclick()
    page.wait_for_timeout(200)
    assert release() == 1
    expect(samples).to_have_count(2 * first_page)


def inspecting(page):
    go(page, "Inspect")
    inspection = page.locator("#inspection")
    expect(inspection.locator("h2").first).to_contain_text("<script>: 36-8-3")
    expect(page.locator(".matrix tbody th")).to_have_text(["<img src=x>", "<script>", "a&b"])
    expect(inspection.get_by_alt_text("Reliability")).to_be_visible()
    page.locator(".matrix button[tabindex='0']").press("ArrowDown")
    cell = page.locator(".matrix button:focus")
    name, count = cell.get_attribute("title").rsplit(": ", 1)
    assert name.startswith("<script> read as")
    page.keyboard.press("Enter")
    expect(inspection.locator("h3")).to_contain_text(f"{name}: {count} sample")
    expect(inspection.locator(".rest figure")).to_have_count(int(count))
    fits_a_phone(page)
    inspection.locator(".rest figure button").first.click()
    expect(page.locator("#answer strong")).to_have_text(name.split(" read as ")[1])
    expect(page.locator("#digits")).to_contain_text("Its label is <script>.")

    go(page, "Inspect")
    button(page, "live").click()
    progress = inspection.get_by_text("Another process is training")
    expect(progress).not_to_have_text(progress.inner_text())
    expect(inspection.get_by_alt_text("Loss")).to_be_visible()
    assert page.evaluate("document.scripts.length") == 1
    assert page.locator("img[src='x']").count() == 0


def main(browser, address, scene):
    faults, origin = [], address.split("?")[0]

    def note(message):
        # A refused request is logged too, and some are meant to be.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which(browser))
        page = chromium.new_context(viewport={"width": 1280, "height": 900}, has_touch=True).new_page()
        page.set_default_timeout(180_000)
        page.on("pageerror", faults.append)
        page.on("console", note)
        page.on("request", lambda sent: sent.url.startswith((origin, "data:")) or faults.append(sent.url))
        page.goto(address)
        globals()[scene](page)
    assert not faults, faults


main(*sys.argv[1:])
