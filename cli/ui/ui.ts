import { once } from "node:events";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { type ConnectOptions, withCoordinator } from "../../client/connect.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { kkctlHome } from "../../shared/product.ts";
import { note } from "../../shared/terminal.ts";
import { untilInterrupted } from "../output/terminal.ts";
import { serveDashboard } from "./server.ts";

export interface UiFlags extends ConnectOptions {
  readonly port?: number;
  readonly open: boolean;
}

export async function ui(flags: UiFlags): Promise<void> {
  // This call makes an unusable coordinator fail the command, and not only show on a page.
  await withCoordinator(flags, (client) => client.listRuns({}));
  // Keys are read only from a terminal: a pipe may be a script's own input.
  const readsKeys = process.stdin.isTTY;
  const dashboard = await serveDashboard({
    port: flags.port ?? 0,
    connect: (work) => withCoordinator(flags, work),
    linkRemedy: `${readsKeys ? "Press Enter where kkctl ui runs" : "Start kkctl ui again"} to get a new link.`,
  });
  const printLink = (): void => void process.stdout.write(`${dashboard.newLink()}\n`);
  const forwarder = join(kkctlHome(), `dashboard-${process.pid}.html`);
  const keyboard = readsKeys ? createInterface({ input: process.stdin }).on("line", printLink) : undefined;
  try {
    await untilInterrupted(async (signal) => {
      const stopped = once(signal, "abort");
      note(`The link works once, within 10 minutes. ${keyboard ? "Enter prints another. " : ""}Ctrl-C stops.`);
      printLink();
      if (flags.open && process.stdout.isTTY) await openBrowser(dashboard.newLink(), forwarder);
      await stopped;
    });
  } finally {
    keyboard?.close();
    dashboard.close();
    await rm(forwarder, { force: true });
  }
}

/** Opens the link by way of a private file, since every user of the machine can read a program's arguments. */
async function openBrowser(link: string, forwarder: string): Promise<void> {
  const isMac = process.platform === "darwin";
  if (!isMac && !process.env.DISPLAY && !process.env.WAYLAND_DISPLAY) return;
  await writePrivateFile(forwarder, `<!doctype html><meta http-equiv="refresh" content="0;url=${link}">`);
  execa(isMac ? "open" : "xdg-open", [forwarder], { stdio: "ignore", detached: true, reject: false }).unref();
}
