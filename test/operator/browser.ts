import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { expect } from "vitest";
import { installTools } from "../lab/machine.ts";
import { findOnPath } from "../lab/shell.ts";
import { spawnKkctl } from "../support/index.ts";

const PATIENCE_MS = 60_000;
export const WIDE = { width: 1360, height: 760 };
export const NARROW = { width: 390, height: 760 };

export const poll = (read) => expect.poll(read, { timeout: PATIENCE_MS });

/** A Chromium that can reach only 127.0.0.1. Each page that it opens has storage of its own. */
export async function startBrowser() {
  await installTools({ chromium: "chromium" });
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  const browser = await chromium.launch({ executablePath: findOnPath("chromium"), args });
  async function open(url) {
    const context = await browser.newContext({ viewport: WIDE, locale: "en-GB" });
    context.setDefaultTimeout(PATIENCE_MS);
    context.setDefaultNavigationTimeout(60_000);
    const page = await context.newPage();
    await page.goto(url);
    return page;
  }
  return { open, close: () => browser.close() };
}

/** `kkctl ui` with no terminal, and the link that it prints. */
export async function startUi(home) {
  const { child } = await spawnKkctl(["ui"], { home });
  const [link] = await once(createInterface({ input: child.stdout }), "line");
  return { child, link, origin: new URL(link).origin };
}

/** With SCREENSHOTS set to a folder, the tests leave pictures there. */
export async function shoot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${colorScheme}.png`) });
  }
}

/** The text on the page whose contrast with what lies behind it is below the 4.5 of WCAG AA. */
export function faintText(page) {
  return page.evaluate(() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminanceOf = (layers) => {
      for (const fillStyle of layers) Object.assign(canvas, { fillStyle }).fillRect(0, 0, 1, 1);
      const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
        .map((byte) => byte / 255)
        .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (element) =>
      element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : ["white"];
    return [...document.body.querySelectorAll("*")]
      .filter((element) => element.checkVisibility() && [...element.childNodes].some(({ data }) => data?.trim()))
      .flatMap((element) => {
        const layers = behind(element);
        const [back, text] = [luminanceOf(layers), luminanceOf([...layers, getComputedStyle(element).color])];
        const contrast = Math.max(back / text, text / back);
        return contrast < 4.5 ? [`${element.textContent}: ${contrast.toFixed(2)}`] : [];
      });
  });
}
