import type { test as base } from "@playwright/test";
import type { Sandtest } from "./index.cjs";

export { expect } from "@playwright/test";
export const test: ReturnType<typeof base.extend<{ sandtest: Sandtest }>>;
