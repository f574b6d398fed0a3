//! The servers that sandtest runs, and the signs by which a project shows that it wants one.

use regex::{Regex, regex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Postgres,
    Mysql,
    Mongodb,
    Valkey,
    S3,
    Rabbitmq,
}

impl Resource {
    /// Of two databases that an app supports, the earlier is chosen.
    pub const ALL: [Self; 6] =
        [Self::Postgres, Self::Mysql, Self::Mongodb, Self::Valkey, Self::S3, Self::Rabbitmq];

    /// Its table in the configuration, its name in messages, and its port.
    const fn facts(self) -> (&'static str, &'static str, u16) {
        match self {
            Self::Postgres => ("postgres", "Postgres", 5432),
            Self::Mysql => ("mysql", "MySQL", 3306),
            Self::Mongodb => ("mongodb", "MongoDB", 27017),
            Self::Valkey => ("valkey", "Valkey", 6379),
            Self::S3 => ("s3", "S3", 9000),
            Self::Rabbitmq => ("rabbitmq", "RabbitMQ", 5672),
        }
    }

    pub const fn table(self) -> &'static str {
        self.facts().0
    }

    pub const fn title(self) -> &'static str {
        self.facts().1
    }

    pub const fn port(self) -> u16 {
        self.facts().2
    }

    pub fn is_database(self) -> bool {
        self <= Self::Mongodb
    }

    pub fn is_sql(self) -> bool {
        self <= Self::Mysql
    }

    /// The resource that can stand in for an image, such as `bitnami/redis:7`.
    pub fn of_image(image: &str) -> Option<Self> {
        let name = image.rsplit('/').next()?.split([':', '@']).next()?;
        Some(match name {
            "postgres" | "postgresql" | "postgis" | "pgvector" | "pgautoupgrade" => Self::Postgres,
            "mysql" | "mysql-server" | "mariadb" | "percona" | "percona-server" => Self::Mysql,
            "mongo" | "mongodb" | "mongodb-community-server" => Self::Mongodb,
            "redis" | "valkey" | "keydb" | "dragonfly" => Self::Valkey,
            "minio" | "localstack" | "s3mock" | "seaweedfs" => Self::S3,
            "rabbitmq" => Self::Rabbitmq,
            _ => return None,
        })
    }

    /// The resource that a URL's scheme or an ORM's name for a dialect stands for.
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        Some(match scheme.split('+').next()? {
            "postgres" | "postgresql" | "postgis" | "pg" | "pgsql" | "psql" | "ecto" => Self::Postgres,
            "mysql" | "mysql2" | "mariadb" | "trilogy" => Self::Mysql,
            "mongodb" | "mongo" => Self::Mongodb,
            "redis" | "rediss" | "valkey" => Self::Valkey,
            "amqp" | "amqps" | "pyamqp" => Self::Rabbitmq,
            _ => return None,
        })
    }

    /// Matches the libraries that speak to it, in any language. `a/b` may be the feature `b` of `a`.
    pub fn clients(self) -> &'static Regex {
        match self {
            Self::Postgres => regex!(
                r"(?x)^( asyncpg | psycopg2?(-binary)? | pg8000 | (databases|tortoise-orm|sqlalchemy)/(postgresql|asyncpg).*
                | pg | pg-promise | postgres | slonik | sails-postgresql | @(mikro-orm|vercel)/postgres(ql)?
                | @prisma/(orm-postgres|adapter-pg) | (sqlx|diesel|diesel-async)/postgres | sea-orm/sqlx-postgres
                | (tokio|deadpool)-postgres | github.com/(jackc/pgx|lib/pq|uptrace/bun/driver/pgdriver)
                | gorm.io/driver/postgres | (r2dbc-)?postgresql | postgrex | npgsql.* | ext-pdo_pgsql )$"
            ),
            Self::Mysql => regex!(
                r"(?x)^( mysql2? | mysqlclient | pymysql | aiomysql | asyncmy | mysql-connector-.* | mariadb(-java-client)?
                | @mikro-orm/(mysql|mariadb) | sqlx/mysql | github.com/go-sql-driver/mysql | gorm.io/driver/mysql
                | trilogy | myxql | mysqlconnector | pomelo\..* | ext-pdo_mysql )$"
            ),
            Self::Mongodb => regex!(
                r"(?x)^( mongodb | mongoose | (flask-)?(pymongo|mongoengine) | motor | beanie | odmantic | mongoid
                | @prisma/orm-mongo | go.mongodb.org/mongo-driver | spring-boot-starter-data-mongodb.* | mongodb\.driver )$"
            ),
            Self::Valkey => regex!(
                r"(?x)^( (io|aio|django-)?redis | valkey | celery/redis | (django-)?rq | arq | saq | bull | bullmq | sidekiq
                | github.com/(go-redis/redis|redis/go-redis|hibiken/asynq) | spring-boot-starter-data-redis.*
                | predis/predis | redix | stackexchange\.redis )$"
            ),
            Self::S3 => {
                regex!(r"^(aio)?boto3$|^minio$|^aws-sdk(-s3)?$|^@aws-sdk/client-s3$|^django-storages$")
            }
            Self::Rabbitmq => regex!(
                r"^(amqplib|pika|aio-pika|bunny|lapin|github.com/rabbitmq/amqp091-go|spring-boot-starter-amqp|rabbitmq\.client)$"
            ),
        }
    }
}
