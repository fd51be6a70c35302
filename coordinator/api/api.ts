import type { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import type { Authority } from "../../shared/tls/issue.ts";
import type { Observer } from "../fleet/observer.ts";
import type { Scheduler } from "../scheduler/scheduler.ts";
import type { Services } from "../services.ts";

/** What the handlers work with. */
export interface Api extends Services {
  readonly ca: Authority;
  readonly scheduler: Scheduler;
  readonly observer: Observer;
  readonly standing: boolean;
}

export type ApiHandlers = Handlers<typeof CoordinatorService, Identity>;
