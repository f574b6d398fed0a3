<?xml version="1.0" encoding="UTF-8"?>
<databaseChangeLog
    xmlns="http://www.liquibase.org/xml/ns/dbchangelog"
    xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="http://www.liquibase.org/xml/ns/dbchangelog
        http://www.liquibase.org/xml/ns/dbchangelog/dbchangelog-latest.xsd">
  <changeSet id="sales" author="sandtest">
    <createTable tableName="sales">
      <column name="id" type="int" autoIncrement="true"><constraints primaryKey="true"/></column>
      <column name="cents" type="int"><constraints nullable="false"/></column>
    </createTable>
  </changeSet>
</databaseChangeLog>
