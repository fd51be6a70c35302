import pino from "pino";

export type Logger = pino.Logger;

/**
 * JSON lines on standard error, or in `file`. The level is `$KKCTL_LOG_LEVEL`, else `info`.
 * Blank secrets with `createRedactor` before logging text that could hold one.
 */
export function createLogger(name: string, options: { readonly level?: string; readonly file?: string } = {}): Logger {
  const asked = options.level ?? process.env.KKCTL_LOG_LEVEL ?? "info";
  const level = asked === "silent" || asked in pino.levels.values ? asked : "info";
  const destination = pino.destination({ dest: options.file ?? 2, sync: true, mode: 0o600 });
  destination.on("error", () => {}); // a full disk or a closed pipe must not stop the work that is being logged
  return pino(
    {
      level,
      base: { name },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label: string): object => ({ level: label }) },
    },
    destination,
  );
}

export function silentLogger(): Logger {
  return pino({ level: "silent" }, { write: (): void => {} });
}
