/** An outbound HTTP call of the app. */
export interface Call {
  /** The name of the stub that matched it. */
  stub: string | null;
  method: string;
  url: string;
  headers: Record<string, string>;
  body: string;
  /** The body, if that is JSON. */
  json?: any;
}

export interface Message {
  from: string;
  to: string[];
  subject: string;
  text?: string;
  html?: string;
  links: string[];
}

/** What a test can ask of its stack. Stubs and steps have the keys that they have in a test file. */
export interface Sandtest {
  /** Adds a stub for the rest of the test. */
  stub(stub: { name: string } & Record<string, unknown>): Promise<void>;
  /** Runs a step, and rejects unless it passes. */
  step(step: Record<string, unknown>): Promise<{ observed: any; captured: Record<string, any> }>;
  /** The app's outbound calls in this test so far. A `calls` step also waits for them. */
  calls(stub?: string): Promise<Call[]>;
  /** The mail that the app has sent in this test so far. A `mail` step also waits for it. */
  mail(): Promise<Message[]>;
  /** The log lines, SQL, changed rows and calls of this test so far. */
  trace(): Promise<Record<string, any>>;
  /** Undoes what this test has done so far, and removes its stubs. */
  reset(): Promise<void>;
}

export const sandtest: Sandtest;
