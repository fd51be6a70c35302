import { execFile } from "node:child_process";
import { messageOf } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";

const KEEP_ALIVES_PER_PERIOD = 4;

/**
 * Has systemd restart the agent if its event loop stops for as long as the unit allows.
 *
 * The agent turns the watchdog on itself, and the shipped unit has no WatchdogSec. An upgrade can put an earlier
 * release under that unit, and systemd would kill a release that sends no keep-alive over and over.
 */
export function startWatchdog(log: Logger): void {
  const { NOTIFY_SOCKET, WATCHDOG_USEC, KK_AGENT_WATCHDOG_SECONDS } = process.env;
  // A program that inherited these could speak to systemd in the agent's name.
  for (const name of ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "KK_AGENT_WATCHDOG_SECONDS"]) {
    delete process.env[name];
  }
  const periodMs = Math.round(Number(WATCHDOG_USEC) / 1000 || Number(KK_AGENT_WATCHDOG_SECONDS) * 1000);
  if (!NOTIFY_SOCKET || !(periodMs > 0)) return;

  // Node.js has no datagram sockets in the Unix domain.
  const args = [`WATCHDOG_USEC=${periodMs * 1000}`, "WATCHDOG=1"];
  const options = { cwd: "/", env: { NOTIFY_SOCKET, PATH: "/usr/bin:/bin" }, timeout: periodMs };
  const warn = (caught: unknown): void => {
    if (caught) log.warn(`could not send systemd a keep-alive: ${messageOf(caught)}`);
  };
  const keepAlive = (): void => {
    try {
      execFile("systemd-notify", args, options, warn);
    } catch (caught) {
      warn(caught); // a node that is out of memory fails the fork itself
    }
  };
  keepAlive();
  setInterval(keepAlive, periodMs / KEEP_ALIVES_PER_PERIOD).unref();
}
