"""What a reader does on several pages."""

from playwright.sync_api import expect


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press(page, button):
    """One that leads to another page, or to this one anew."""
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()


def upload(page, files):
    page.get_by_label("Upload").set_input_files(
        [{"name": n, "mimeType": "text/plain", "buffer": t.encode()} for n, t in files.items()]
    )
