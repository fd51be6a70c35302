import { stripVTControlCharacters } from "node:util";

/**
 * A real host does in seconds what takes an emulated one minutes, and so has far more unwritten when its power goes.
 * With the kernel's periodic writeback off, a virtual host has as much.
 */
export const NO_WRITEBACK = { kernelArguments: ["sysctl.vm.dirty_writeback_centisecs=0"] };

/** Resolves when a running kkctl has printed this, and fails if it ends first. */
export function printed(child, pattern: RegExp): Promise<void> {
  let text = "";
  return new Promise((resolve, reject) => {
    child.stderr.on("data", (chunk) => {
      text += stripVTControlCharacters(String(chunk));
      if (pattern.test(text)) resolve();
    });
    child.then(() => reject(new Error(`kkctl ended before it printed ${pattern}:\n${text.slice(-6000)}`)));
  });
}
