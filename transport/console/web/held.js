// What the views say of topics whose timers do not fire.
import { badge, code, notice } from './parts.js';

/** @param {Ferry.Topic} topic */
export const pausedBadge = (topic) => badge('warn', topic.timers_held ? 'held' : 'paused');

/**
 * Tells an operator who has just restored a backup why nothing fires, if a restore holds any of these topics.
 * @param {Ferry.Topic[]} topics
 */
export const heldNotice = (topics) => topics.some((topic) => topic.timers_held) && notice('warn', 'Timers are held since a restore or a recovery.',
  'They may have fired or been cancelled in the history that was lost. Cancel those that must not fire, and then resume every held topic with ',
  code('ferry timer resume --held'), '.');
