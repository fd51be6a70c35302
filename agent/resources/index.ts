import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { archive } from "./archive/index.ts";
import { block } from "./block/index.ts";
import { command } from "./command/index.ts";
import { containerd } from "./containerd/index.ts";
import { file } from "./file/index.ts";
import { health } from "./health/index.ts";
import { image } from "./image/index.ts";
import { kernelModule } from "./kernel-module/index.ts";
import { packages } from "./packages/index.ts";
import type { Action, Resource } from "./resource.ts";
import { service } from "./service/index.ts";
import { swapOff } from "./swap/index.ts";
import { sysctl } from "./sysctl/index.ts";

type Kind = Exclude<Step["kind"], { case: undefined | "release" | "revert" }>;
type Table = { readonly [K in Kind as K["case"]]?: Resource<K["value"], unknown> | Action<K["value"]> };

/** What handles each kind of step. Import heavy packages with `await import()`, where they are used. */
export const handlers: Table = {
  // Files
  file,
  block,
  archive,
  // Host settings
  packages,
  service,
  sysctl,
  kernelModule,
  swapOff,
  command,
  health,
  // Container runtime
  containerd,
  image,
  // Kubernetes
};
