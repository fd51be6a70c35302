import { mkdirSync, writeFileSync } from "node:fs";
import { toJson } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { digestOf } from "../../shared/blobs/digest.ts";
import { PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { plans } from "./plans.ts";
import { stagesOf } from "./stages.ts";

// A step that changes is a change to every fleet that upgrades kkctl, so none may change by accident. To see how one
// differs, run this with COMPILED_TO=FOLDER before and after. If it is meant, save the digests again with `--update`.
it("compiles each plan, at each stage of its life, to the tasks that were saved", async () => {
  const folder = process.env.COMPILED_TO;
  if (folder) mkdirSync(folder, { recursive: true });
  const lines = Object.entries(plans()).flatMap(([name, plan]) =>
    Object.entries(stagesOf(plan)).map(([stage, tasks]) => {
      const json = JSON.stringify(
        tasks.map((task) => toJson(PlannedTaskSchema, task)),
        undefined,
        1,
      );
      if (folder) writeFileSync(`${folder}/${name}: ${stage}.json`, json);
      return `${digestOf(json).slice(-16)} ${name}: ${stage}, ${tasks.length} tasks\n`;
    }),
  );
  await expect(lines.join("")).toMatchFileSnapshot("digests.txt");
});
