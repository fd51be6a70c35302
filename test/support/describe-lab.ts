import { describe, it } from "vitest";
import { whyNoLab } from "../lab/machine.ts";
import { say } from "../lab/shell.ts";

/** A suite that needs lab hosts. Where they cannot run it is skipped aloud, and in CI it fails. */
export function describeLab(name: string, suite: () => void): void {
  const obstacle = whyNoLab();
  if (!obstacle) {
    describe(name, suite);
  } else if (process.env.CI === "true") {
    it(name, () => {
      throw new Error(`CI must not skip "${name}": ${obstacle}`);
    });
  } else {
    say(`skipped "${name}": ${obstacle}`);
    it.skip(name);
  }
}
