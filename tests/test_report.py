"""The build report, in a real browser."""
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from studio import Project

HOSTILE = "art/</script><img src=x onerror=\"document.title='run'\"><!--&amp;"
FILES = {"main.cfg": b"<lib/b.cfg> <music/song>", "lib/b.cfg": b"<lib/c>", "lib/c": b"c" * 10_000,
         "lib/unused": b"u" * 2048, "music/song": b"m" * 40_000, "art/copy": b"c" * 10_000, "art/near": b"d" * 10_000,
         "voice/en/hi": b"e" * 5120, HOSTILE: b"h" * 9000}
RULES = """
    rules:
      - {path: ., pack: collect, label: folder-path}
      - {path: lib, pack: passive}
      - {path: music, delivery: on-demand}
      - {path: voice, locales: true}
    references: [{in: "**/*.cfg", match: "<(.*?)>"}]
    """


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for argument in ["--headless", "--no-sandbox", "--window-size=1300,1300", "--host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(argument)
    driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    yield driver
    driver.quit()


@pytest.fixture
def page(work, browser):
    Project(work, FILES, RULES).build("--report", "report.html")
    browser.get((work / "report.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []


def find(page, selector):
    return page.find_elements(By.CSS_SELECTOR, selector)


def rows(page, section):
    return [[cell.text for cell in find(row, "td")] for row in find(page, f"#{section} tbody tr")]


def tiles(page):
    return {tile.get_attribute("title").rsplit(", ", 1)[0]: tile for tile in find(page, ".tile")}


def test_the_tables_show_sizes_duplicates_unused_files_and_late_needs(page):
    assert [row[:3] for row in rows(page, "sizes")] == [
        ["builtin", "all", "38.1 KiB"], ["builtin", "en", "5.0 KiB"], ["on-demand", "all", "39.1 KiB"]]
    assert rows(page, "duplicates") == [["art/copy\nlib/c", "9.8 KiB"]]
    assert rows(page, "unused") == [["lib/unused", "2.0 KiB"]]
    assert rows(page, "needs") == [["main.cfg", "music/song"]]


def test_the_treemap_has_true_areas_and_leads_to_why_a_file_is_in(page):
    areas = {name: tile.rect["width"] * tile.rect["height"] for name, tile in tiles(page).items()}
    assert areas["music (on-demand)"] / areas["art (builtin)"] == pytest.approx(2, rel=0.02)
    tiles(page)["lib (builtin)"].click()
    tiles(page)["lib/c"].click()
    steps = [step.text for step in find(page, "#why li")]
    assert [step.split()[0] for step in steps] == ["main.cfg", "lib/b.cfg", "lib/c"]
    assert steps[0].endswith("collected by bundlefs.yaml:3")
    find(page, "#back")[0].click()
    assert tiles(page).keys() == areas.keys()


def test_names_stay_text_and_nothing_is_loaded(page):
    find(page, "#search")[0].send_keys("SCRIPT")
    assert rows(page, "files") == [[HOSTILE, "8.8 KiB"]]
    find(page, "#files button")[0].click()
    assert HOSTILE in find(page, "#why")[0].text
    assert page.title == "Release of assets" and not find(page, "img")
    assert page.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_dry_run_of_many_files_gives_a_page_that_grows_on_request(work, browser):
    Project(work, [f"d{i % 150}/{i}" for i in range(1500)]).build("--dry-run", "--report", "report.html")
    browser.get((work / "report.html").as_uri())
    assert len(find(browser, "#files tbody tr")) == 100
    find(browser, "#files .rows > button")[0].click()
    assert len(find(browser, "#files tbody tr")) == 200
    assert rows(browser, "sizes")[0][-1] == "-"
