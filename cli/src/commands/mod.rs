//! The subcommands, one in each module, with the arguments that it takes.

pub mod approve;
pub mod backup;
pub mod delete_group;
pub mod doctor;
pub mod engine_object;
pub mod list;
pub mod move_engine;
pub mod orphans;
pub mod plan;
pub mod publish;
pub mod purge;
pub mod recover;
pub mod redrive;
pub mod repair;
pub mod seek;
mod survey;
pub mod tail;
pub mod top;
pub mod validate;
