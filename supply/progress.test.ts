import { expect, onTestFinished, test, vi } from "vitest";
import { uploadMissing } from "../client/upload.ts";

test("an upload over a slow link says how far it is, again and again, when the output is a pipe", async () => {
  await import("./progress.ts");
  const lines = [];
  const write = vi.spyOn(process.stderr, "write").mockImplementation((text) => lines.push(text) > 0);
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => {
    vi.useRealTimers();
    write.mockRestore();
  });
  const client = {
    findMissingArtifacts: async ({ digests }) => ({ digests }),
    async putArtifact(chunks) {
      for await (const { data } of chunks) if (data.length > 0) vi.advanceTimersByTime(15_000);
    },
  };
  const open = () => [1, 2, 3].map(() => Buffer.alloc(1000));
  await uploadMissing(client, [{ name: "kubelet", digest: "sha256:0", size: 3000, open }]);
  vi.advanceTimersByTime(60_000);
  expect(lines).toEqual(["0 B", "1.0 kB", "2.0 kB"].map((sent) => `sending kubelet, ${sent} of 3.0 kB\n`));
});
